"""This package follows jobs: what each one used, what held it back, and its verdict."""
