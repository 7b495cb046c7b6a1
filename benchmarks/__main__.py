"""python -m benchmarks [NAME ...]. With no name, all but the long ones."""

import subprocess
import sys

from benchmarks import (
    daemon,
    fleet,
    fleet_month,
    lab_month,
    library,
    pages,
    profile,
    real_gpu,
    soak,
    steps,
    top,
)
from gpumon.sources.nvidia.driver import has_gpu

QUICK = [
    *(
        daemon.cost,
        daemon.driver_time,
        daemon.rate,
        daemon.start,
        library.collector,
        library.python_loop,
        steps.step,
    ),
    *(daemon.replay, daemon.growth, daemon.many_jobs, daemon.slow_driver, daemon.log_summary),
    lab_month.bills,
]
LONG = [
    *(soak.soak, soak.serve_soak),
    fleet.fleet_influxdb,
    fleet.fleet_victoriametrics,
    fleet.fleet_10000,
    fleet.fleet_health,
    fleet.fleet_spread,
    fleet_month.fleet_month,
    lab_month.fleet_bills,
    profile.profile,
    *(top.top_screen, top.top_fleet),
    *(pages.fleet_page, pages.busy_pages, pages.message_delay),
]
BY_NAME = {function.__name__: function for function in (*QUICK, *LONG, real_gpu.real_gpu)}


def main(names):
    if unknown := set(names) - set(BY_NAME):
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(BY_NAME)}.")
    if len(names) == 1:
        print(f"{names[0]}: {BY_NAME[names[0]].__doc__}", flush=True)
        BY_NAME[names[0]]()
        return
    # Each in a process of its own: one that has loaded a driver keeps it.
    for name in names or [function.__name__ for function in QUICK] + ["real_gpu"] * has_gpu():
        subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)


main(sys.argv[1:])
