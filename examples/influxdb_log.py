"""Log the GPUs to InfluxDB during a block. The server's settings come from .env."""

import time

from gpumon.influxdb import log_context

with log_context(polling_interval=0.2, experiment="baseline") as watched:
    time.sleep(2)  # your training goes here

print("Energy in joules:", watched.energy_joules)
print("Problems:", *watched.problems or ["none"])
