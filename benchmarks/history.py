"""The size of the local history, and the time and memory that a month's report takes.

    python -m benchmarks.history [--influx]

A few hours of the demo's 8 GPUs, sampled every second, go through the real roll-ups. Each tier's
rows are then repeated to fill its part of the month. `--influx` also loads a month into a new
influxd, which takes some minutes.
"""

import argparse
import contextlib
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from gpumon.config.settings import load_settings
from gpumon.demo.simulation import simulate, simulate_history
from gpumon.model.catalogue import GPU, PROCESS, SUMMED
from gpumon.model.catalogue import RAW as RAW_MEASUREMENTS
from gpumon.model.periods import DAY, HOUR, SECOND, Period
from gpumon.storage.influx.lines import Encoder
from gpumon.storage.sqlite.database import FILE_NAME
from gpumon.storage.sqlite.tiers import HOURS, MINUTES, RAW, ROLLED_UP
from gpumon.storage.sqlite.upkeep import MINUTES_AGE_NS, RAW_AGE_NS
from gpumon.storage.sqlite.writer import HistoryWriter

LABELS = load_settings({"demo": True}).labels
MONTH = ("--demo", "--since=30d")
FORMS = (
    *(["--json"], ["--json", "--by=gpu"], ["--json", "--by=job"], ["--html"]),
    *(["--every=week"], ["--every=day", "--by=job"], ["--csv", "--every=hour"]),
)
SAMPLE_NS = 2 * HOUR
YEAR_NS = 365 * DAY
AGES = {
    RAW: (0, RAW_AGE_NS),
    MINUTES: (RAW_AGE_NS, MINUTES_AGE_NS),
    HOURS: (MINUTES_AGE_NS, YEAR_NS),
}


def build_year(folder, now_ns):
    """Prints what each tier adds to the file."""
    for tier, (youngest, oldest) in reversed(AGES.items()):
        sample = Period(now_ns - oldest, now_ns - oldest + SAMPLE_NS)
        before = used_bytes(folder)
        simulate_history(folder / tier.table("sample"), LABELS, sample, 1)
        history = HistoryWriter(folder / tier.table("sample"), LABELS, 10**15)
        began = time.process_time()
        history.tidy(now_ns)
        spent = time.process_time() - began
        history.close(0)
        repeat(folder, tier, range(0, oldest - youngest, SAMPLE_NS))
        size = (used_bytes(folder) - before) / 1e6
        share = 100 * spent / sample.seconds
        print(f"{tier.table(GPU):12} {size:5.0f} MB; rolling up took {share:.3f}% of a core")
    history = HistoryWriter(folder, LABELS, 10**15)
    history.store(list(repeated_sums(Period(now_ns - YEAR_NS, now_ns))))
    history.close(0)
    print(f"A year of 8 GPUs: {(folder / FILE_NAME).stat().st_size / 1e6:.0f} MB")


def repeated_sums(period):
    """Those of a daemon that ran all the time."""
    start_ns = period.start_ns
    batches = simulate(Period(start_ns - 10 * SECOND, start_ns + SAMPLE_NS + SECOND), 1)
    sums = [p for batch in batches for p in batch if p.measurement not in RAW_MEASUREMENTS]
    sums = [point for point in sums if 0 <= point.time_ns - start_ns < SAMPLE_NS]
    for shift in range(0, period.end_ns - start_ns, SAMPLE_NS):
        yield from (point._replace(time_ns=point.time_ns + shift) for point in sums)


def repeat(folder, tier, shifts):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as database, database:
        database.execute("ATTACH ? AS sample", (str(folder / tier.table("sample") / FILE_NAME),))
        database.execute(
            "INSERT OR IGNORE INTO series SELECT NULL, name, measurement, tags, ?"
            " FROM sample.series",
            (time.time_ns() + DAY,),
        )
        for table in map(tier.table, ROLLED_UP):
            fields = [row[1] for row in database.execute(f"PRAGMA table_info({table})")][2:]
            for shift in shifts:
                database.execute(
                    f"INSERT INTO {table} SELECT time_ns + ?, ours.id, {', '.join(fields)}"
                    f" FROM sample.{table} CROSS JOIN sample.series theirs ON series = theirs.id"
                    " CROSS JOIN main.series ours USING (name, measurement, tags)",
                    (shift,),
                )


def used_bytes(folder):
    HistoryWriter(folder, LABELS, 10**15).close(0)
    return (folder / FILE_NAME).stat().st_size


def load_month(server, now_ns):
    """Only the fields that a report reads: InfluxDB stores each field apart."""
    fields = {"up", *(field for summed in SUMMED.values() for _, field in summed)}
    encoder, start_ns = Encoder(LABELS), now_ns - 31 * DAY
    lines = [
        (encoder.line(point._replace(fields=kept)).rpartition(" ")[0], point.time_ns)
        for batch in simulate(Period(start_ns, start_ns + SAMPLE_NS), 1)
        for point in batch
        if point.measurement in (GPU, PROCESS)
        and (kept := {name: value for name, value in point.fields.items() if name in fields})
    ]
    server.query("CREATE DATABASE gpudb")
    for shift in range(0, 31 * DAY, SAMPLE_NS):
        server.write("gpudb", [f"{text} {time_ns + shift}" for text, time_ns in lines])
    server.write("gpudb", "".join(map(encoder.line, repeated_sums(Period(start_ns, now_ns)))))


def cpu_seconds(server):
    return sum(psutil.Process(server.pid).cpu_times()[:2]) if server else 0


def time_reports(*store, server=None, forms=FORMS):
    for form in forms:
        command = [sys.executable, "-m", "gpumon", "report"]
        began, spent = time.monotonic(), cpu_seconds(server)
        child = subprocess.Popen([*command, *store, *form], stdout=subprocess.PIPE)
        output = child.stdout.read(10_000)
        while child.stdout.read(2**16):
            pass
        _, status, used = os.wait4(child.pid, 0)
        assert status == 0
        assert b"just now" not in output, "the store was found empty"
        print(
            f"report {' '.join(form):22} {time.monotonic() - began:5.1f} s,"
            f" {used.ru_utime + used.ru_stime:4.1f} s of CPU, {used.ru_maxrss / 1024:3.0f} MiB;"
            f" the server's CPU: {cpu_seconds(server) - spent:.1f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--influx", action="store_true")
    parser.add_argument("--folder", type=Path, help="keep the data here, and use it again")
    arguments = parser.parse_args()
    now_ns = time.time_ns() // HOUR * HOUR + HOUR
    with tempfile.TemporaryDirectory() as name:
        folder = arguments.folder or Path(name)
        if not (folder / FILE_NAME).exists():
            build_year(folder, now_ns)
        print("From the local history:")
        time_reports(*MONTH, "--state_dir", str(folder))
        if arguments.influx:
            from tests.servers import InfluxServer

            with InfluxServer(folder / "influx") as server:
                if not server.query("SHOW DATABASES"):
                    # In a process of its own, because a child inherits its parent's peak memory.
                    loader = multiprocessing.get_context("fork").Process(
                        target=load_month, args=(server, now_ns)
                    )
                    loader.start()
                    loader.join()
                print("From InfluxDB:")
                login = ("--username", server.username, "--password", server.password)
                time_reports(*MONTH, "--host", server.url, *login, server=server)


if __name__ == "__main__":
    main()
