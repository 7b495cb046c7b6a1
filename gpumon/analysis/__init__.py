"""Reading stored points, and what follows from them: usage, statistics and diagnosis."""
