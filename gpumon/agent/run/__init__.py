"""gpumon run: the command, and the watch beside it."""
