"""Tables and screens for the terminal."""
