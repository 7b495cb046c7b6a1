"""Decides when an alert fires and ends, and delivers its messages."""
