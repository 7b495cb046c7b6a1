"""Serves the read-only web pages and the JSON API."""
