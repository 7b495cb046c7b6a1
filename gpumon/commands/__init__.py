"""What the commands do. Their arguments are parsed in cli/."""
