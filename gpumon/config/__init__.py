"""Settings from arguments, the environment and files; also state files and locks."""
