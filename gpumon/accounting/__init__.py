"""Energy, means over time, the ledger, its hourly roll-ups, and prices."""
