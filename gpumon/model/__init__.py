"""What every other part speaks of: fields, points, GPUs, events, time and errors."""
