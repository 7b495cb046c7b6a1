"""The local history: one SQLite file with raw points, minute roll-ups and hour roll-ups."""
