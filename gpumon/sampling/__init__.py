"""The one polling loop, its schedule, the pipeline, and the watchdog for stuck calls."""
