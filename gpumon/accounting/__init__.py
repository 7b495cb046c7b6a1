"""Energy, means over time, the ledger and prices."""
