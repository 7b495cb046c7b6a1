"""Decides when someone must be told."""
