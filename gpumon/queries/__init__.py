"""What the commands ask of a Reader."""
