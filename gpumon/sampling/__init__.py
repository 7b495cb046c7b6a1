"""The clock: the one polling loop, its schedule, and the watchdog for stuck calls."""
