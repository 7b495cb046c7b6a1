"""gpumon jobs on a month with 100,000 jobs: python -m benchmarks.jobs_month"""

import subprocess
import time

from benchmarks.harness import GPUMON, Lab
from gpumon.model.events import EventKind, event
from gpumon.model.periods import DAY
from tests.stores import Store

HOSTS, JOBS = 128, 100_000


def events(host, now_ns):
    for number in range(host, JOBS, HOSTS):
        fields = {"job_id": str(number), "job_kind": "scheduler", "user": f"user{number % 200}"}
        fields |= {"command": "python train.py", "job_gpus": "0", "job_model": "NVIDIA H100"}
        fields |= {
            "duration_seconds": 9000,
            "job_held_seconds": 9000,
            "job_idle_seconds": number % 9000,
        }
        fields |= {
            "run_energy_joules": 4e6,
            "run_utilization_percent": 80,
            "verdict": "nothing found",
        }
        for shift, kind in enumerate((EventKind.JOB_END, EventKind.JOB_START)):
            made = event(kind, f"Job {number}, python train.py, ended after 2 h.", **fields)
            yield made._replace(time_ns=now_ns - 29 * DAY // JOBS * number - shift)


def main():
    with Lab() as lab:
        for name, server in (("the local history", None), ("InfluxDB", lab.influx())):
            store = Store(lab.folder(), server)
            for host in range(HOSTS):
                store.write(list(events(host, time.time_ns() - 10**9)), f"node{host:03}")
            for words in (["jobs", "--since=30d", "--sort=idle"], ["jobs"], ["job", "4711"]):
                began = time.monotonic()
                subprocess.run([*GPUMON, *words, *store.arguments], check=True, capture_output=True)
                print(f"{' '.join(words)} from {name}: {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    main()
