"""What each release offered and stored, in a folder named for its commit."""
