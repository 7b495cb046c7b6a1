"""Serves /metrics."""
