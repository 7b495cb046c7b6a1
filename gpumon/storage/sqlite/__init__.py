"""The local history: one SQLite file with three tiers."""
