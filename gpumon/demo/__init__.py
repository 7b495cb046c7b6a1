"""A simulated lab, whose readings go through the real pipeline."""
