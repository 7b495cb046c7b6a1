"""Serves the answers as read-only pages and JSON."""
