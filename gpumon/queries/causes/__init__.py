"""Gives every GPU-hour of a report its cause, and finds the jobs that wasted the most."""
