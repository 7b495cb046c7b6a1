"""Draw the GPUs live on a Visdom server: python visdom_charts.py [URL]"""

import sys
import time

from gpumon.visdom import log_context

with log_context(sys.argv[1] if sys.argv[1:] else "localhost", interval_seconds=0.2) as watched:
    time.sleep(2)  # your training goes here

print("Energy in joules:", watched.energy_joules)
print("Problems:", *watched.problems or ["none"])
