"""Finds the user, command, job, container and descendants of a process."""
