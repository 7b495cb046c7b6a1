"""Wires the parts together: a recording, the daemon, doctor and a wrapped command."""
