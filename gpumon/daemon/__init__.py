"""What only the daemon has: its stages, signals, outputs and the pages' process."""
