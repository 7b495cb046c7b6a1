"""Reports and lists of jobs over a fleet's month, beside release 0.2.

    python -m benchmarks.fleet_month [--folder FOLDER] [--victoria] [--rounds N]

Both versions read one database: 0.2 ignores the measurements and fields that it does not know.
"""

import argparse
import compileall
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import GPUMON, cpu_seconds
from benchmarks.month_data import DATABASE, HOSTS, load_host, newest_month
from gpumon.model.periods import DAY, HOUR, iso_time
from tests.servers import InfluxServer, VictoriaServer
from tests.support import ROOT

RELEASE = "c7493cc"
ROUNDS = 3
QUESTIONS = (
    ("report", "--json"),
    ("report", "--json", "--by=gpu"),
    ("report", "--json", "--by=job"),
    ("jobs", "--json"),
    ("jobs", "--sort=idle", "--rows=100"),
)


def fleet_month(kept_folder=None, is_victoria=False, rounds=ROUNDS):
    """Reports and jobs over a month of 1,024 GPUs and 100,000 jobs, beside release 0.2."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        versions = {RELEASE: extract_release(scratch / "release"), "this tree": ROOT}
        with server_in(kept_folder or scratch / "server", is_victoria) as server:
            since_ns = loaded_start(server) + HOUR // 2
            if is_victoria:
                server.flush()
            options = [f"--host={server.url}", "--username=admin", "--password=pw"]
            options += [f"--since={iso_time(since_ns)}", f"--until={iso_time(since_ns + 30 * DAY)}"]
            options += [f"--env_file={os.devnull}", f"--state_dir={scratch / 'state'}"]
            for question in QUESTIONS:
                print(f"  gpumon {' '.join(question)}")
                compare(versions, [*question, *options], server, rounds, scratch)
            server.stop()


def extract_release(folder):
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE, "gpumon"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder


def server_in(folder, is_victoria):
    if is_victoria:
        return VictoriaServer(folder, True, ["-memory.allowedBytes=8GiB"])
    return InfluxServer(folder, config={"data": {"index-version": "tsi1"}})


def loaded_start(server, hosts=HOSTS):
    """Loads the month unless the server has it, and returns the time at which it starts."""
    if not (mark := server.folder / "start").exists():
        start_ns = newest_month().period.start_ns
        server.request("POST", "/query", q=f"CREATE DATABASE {DATABASE}")
        in_child(load_month, server, start_ns, hosts)
        mark.write_text(str(start_ns))
    return int(mark.read_text())


def load_month(server, start_ns, hosts):
    for host in range(hosts):
        load_host(server, host, start_ns)


def in_child(function, *arguments):
    """Keeps this process small, because the peak memory of a command starts at its parent's."""
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0


def compare(versions, words, server, rounds, scratch):
    """Runs the versions in turn, and prints each one's median times, peak memory and answer."""
    runs = {name: [] for name in versions}
    for _ in range(rounds):
        for name, tree in versions.items():
            runs[name].append(measure(tree, words, server, scratch / f"{name}.out"))
    for name, measured in runs.items():
        seconds, own_cpu, server_cpu, mib = zip(*measured, strict=True)
        print(
            f"    {name:10} {median(seconds):5.1f} s ({min(seconds):.1f} to {max(seconds):.1f}),"
            f" {max(mib):3.0f} MiB; CPU {median(own_cpu):.1f} s, and {median(server_cpu):.1f} s in"
            " the server",
            end="",
            flush=True,
        )
        in_child(print_answer, scratch / f"{name}.out", "--json" in words)


def measure(tree, words, server, output):
    """Returns a command's seconds, its own and the server's CPU seconds, and its peak MiB."""
    environment = os.environ | {"PYTHONPATH": str(tree)}
    with output.open("w") as file:
        began, server_cpu = time.monotonic(), server_cpu_seconds(server)
        child = subprocess.Popen([*GPUMON, *words], stdout=file, cwd=tree, env=environment)
        _, status, used = os.wait4(child.pid, 0)
    assert status == 0
    seconds, server_cpu = time.monotonic() - began, server_cpu_seconds(server) - server_cpu
    return seconds, used.ru_utime + used.ru_stime, server_cpu, used.ru_maxrss / 1024


def server_cpu_seconds(server):
    return cpu_seconds(server.pid) if server else 0


def print_answer(output, is_json):
    if not is_json:
        print(f"; {len(output.read_text().splitlines())} lines", flush=True)
        return
    answer = json.loads(output.read_text())
    rows = answer.get("rows") or answer["jobs"]
    hours = sum(row["gpu_hours"] or 0 for row in rows)
    print(f"; {len(rows):,} rows with {hours:,.1f} GPU-hours", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, help="keep the data here, and use it again")
    parser.add_argument("--victoria", action="store_true", help="in place of InfluxDB")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="runs of each command")
    given = parser.parse_args()
    fleet_month(given.folder, given.victoria, given.rounds)
