"""What `gpumon setup` does: lists of steps that install or remove the services."""
