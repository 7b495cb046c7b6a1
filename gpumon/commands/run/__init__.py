"""gpumon run: starts the user's command and monitors it."""
