"""A month of 1,024 GPUs and 100,000 jobs in a server, and the reports on it.

    python -m benchmarks.fleet_month [--folder FOLDER] [--victoria]

All hourly sums are stored. Raw points, at an interval of 5 s, are stored where a report reads them:
in the period's first and last hour, and in an hour in which one host in four was restarted.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

from benchmarks.history import time_reports
from gpumon.accounting.rollups import HourlyRollups
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.periods import DAY, HOUR, SECOND, iso_time
from gpumon.model.points import Labels, Point, make_tags, valid_fields
from gpumon.storage.influx.lines import Encoder
from tests.servers import InfluxServer, VictoriaServer

HOSTS, GPUS, JOBS, USERS, HOURS = 128, 8, 100_000, 200, 30 * 24
JOB_NS = HOSTS * GPUS * HOURS * HOUR // JOBS
INTERVAL = 5


def entries(host, time_ns, start_ns, seconds):
    """Each GPU runs one job after another."""
    shared = {"energy_delta_joules": 400 * seconds, "utilization_percent": 80}
    shared |= {"utilized_seconds": 0.8 * seconds, "utilization_known_seconds": seconds}
    shared |= {"memory_used_bytes": 2**35}
    board = {"up": 1, "interval_seconds": seconds, "unheld_seconds": 0, "health": 0}
    board |= {"unheld_energy_delta_joules": 0, "energy_estimated": 0}
    board |= {"power_watts": 400, "temperature_celsius": 60}
    held = {"processes": 1, "held_seconds": seconds, "idle_seconds": 0}
    for index in range(GPUS):
        number = host * GPUS + index
        job = (time_ns - start_ns + number * JOB_NS // (HOSTS * GPUS)) // JOB_NS * HOSTS * GPUS
        job += number
        tags = make_tags({"gpu": index, "uuid": f"GPU-{number:036}", "model": "NVIDIA H100"})
        owner = {"user": f"user{job % USERS}", "command": "python train.py", "job_id": job}
        yield Point(GPU, tags, valid_fields(GPU, board | shared), time_ns)
        yield Point(PROCESS, tags + make_tags(owner), valid_fields(PROCESS, held | shared), time_ns)


def load_host(server, host, start_ns):
    encoder = Encoder(Labels("gpu_measurements", (("host", f"node{host:03}"),)))
    restart = 5 * host + 3 if host % 4 == 0 else None
    sums, lines = HourlyRollups(), []
    for hour in range(HOURS + 1):
        is_raw = hour in (0, HOURS, restart)
        seconds = INTERVAL if is_raw else 3600
        for offset in range(0, 3600, seconds):
            time_ns = start_ns + hour * HOUR + offset * SECOND
            points = list(entries(host, time_ns, start_ns, seconds))
            due = []
            if (hour, offset) == (restart, 1800):
                due, sums = sums.so_far(), HourlyRollups()
            due += sums.add(time_ns, points)
            # A point an hour keeps each job's raw series in the server's index.
            lines += map(encoder.line, due + points)
    for first in range(0, len(lines), 10_000):
        server.write("gpudb", "".join(lines[first : first + 10_000]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, help="keep the data here, and use it again")
    parser.add_argument("--victoria", action="store_true", help="in place of InfluxDB")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, tsi = given.folder or Path(name), {"data": {"index-version": "tsi1"}}
        large = ["-memory.allowedBytes=8GiB"]
        with (
            VictoriaServer(folder, True, large)
            if given.victoria
            else InfluxServer(folder, config=tsi) as server
        ):
            if not (mark := folder / "start").exists():
                start_ns = time.time_ns() // HOUR * HOUR - 31 * DAY
                server.request("POST", "/query", q="CREATE DATABASE gpudb")
                # In a process of its own, because a child inherits its parent's peak memory.
                loader = multiprocessing.get_context("fork").Process(
                    target=lambda: [load_host(server, host, start_ns) for host in range(HOSTS)]
                )
                loader.start()
                loader.join()
                mark.write_text(str(start_ns))
            if given.victoria:
                server.flush()
            start_ns = int(mark.read_text())
            since_ns = start_ns + HOUR // 2
            login = ("--host", server.url, "--username=admin", "--password=pw")
            month = ("--since", iso_time(since_ns), "--until", iso_time(since_ns + 30 * DAY))
            time_reports(*login, *month, server=server)
            print("Whole hours, as for a bill:")
            whole = (
                "--since",
                iso_time(start_ns + HOUR),
                "--until",
                iso_time(start_ns + 30 * DAY),
            )
            time_reports(*login, *whole, server=server, forms=[["--json"]])
            print("Five minutes of it:")
            short = ("--since", iso_time(since_ns), "--until", iso_time(since_ns + 300 * SECOND))
            time_reports(*login, *short, server=server, forms=[["--json"]])


if __name__ == "__main__":
    main()
