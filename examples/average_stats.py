"""Mean readings of every GPU over a stretch of work, as with gpumonitor."""

import time

import gpumon

monitor = gpumon.GPUStatMonitor(delay=0.1, display_options={"show_power": True})
time.sleep(1)  # your work goes here
averages = monitor.stop()

monitor.display_average_stats_per_gpu()
print(f"{gpumon.device_count()} x {gpumon.device_name()}: {averages.energy}")
