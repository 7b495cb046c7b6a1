"""Log the GPUs to a file during a block, then read the log as a table and as a plot."""

import time

from bokeh.io import save

from gpumon.file import log_context

with log_context("gpu_log.csv", interval_seconds=0.2) as log:
    time.sleep(2)  # your training goes here

print(log().groupby("gpu")[["sm", "mem", "pwr", "temp"]].mean())
print("Energy in joules:", log.energy_joules)
print("Plot:", save(log.plot("sm"), "gpu_log.html", resources="inline", title="GPU utilization"))
