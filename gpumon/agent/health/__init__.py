"""The daemon's verdict on this machine, and how every other process comes by it."""
