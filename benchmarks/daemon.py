"""The daemon's cost beside its peers, its top rate, its start, and its replay of a backlog."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import GPUMON, Lab, environment, resident_mib, steady_cost
from benchmarks.simulation import flushes
from gpumon.config.settings import load_settings
from gpumon.outputs.csv_file import CsvFile
from gpumon.storage.influx.lines import Encoder
from gpumon.storage.influx.spool import Spool, backlog_bytes, spool_folder
from tests.history import stored
from tests.standin import Process
from tests.support import free_port

DAY = 86_400


def cost():
    """CPU and memory at 1 Hz, 8 GPUs with a process on each, side by side for 40 s and 60 s."""
    with Lab() as lab:
        driver = lab.driver()
        exporter = [Path(sys.executable).with_name("nvitop-exporter"), "--interval=1"]
        running = {
            "gpumon, InfluxDB": lab.daemon(driver, server=lab.influx()),
            "gpumon, local history": lab.daemon(driver),
            "nvitop-exporter": lab.start([*exporter, "-B127.0.0.1", f"-p{free_port()}"], driver),
        }
        for name in ("nvitop", "gpustat", "bare"):
            running[name] = lab.start([sys.executable, "-m", "benchmarks.peers", name], driver)
        periods = {
            "in the jobs' first minute": steady_cost(running, 40),
            "in their second minute": steady_cost(running, 60, warm_up=20),
        }
    for period, costs in periods.items():
        print(f"  {period}:")
        for name, (cpu, memory) in costs.items():
            share = costs["nvitop"][0] / cpu
            print(f"    {name:24}{cpu:6.2f} ms/s   1/{share:<5.1f} of nvitop   {memory:5.1f} MiB")


def driver_time():
    """Time in the driver for each GPU and second at 1 Hz, with an H100's call times, for 30 s."""
    with Lab() as lab:
        drivers = {name: lab.driver(real_times=True) for name in ("gpumon", "nvitop", "gpustat")}
        running = {"gpumon": lab.daemon(drivers["gpumon"], server=lab.influx())}
        for name in ("nvitop", "gpustat"):
            running[name] = lab.start(
                [sys.executable, "-m", "benchmarks.peers", name], drivers[name]
            )
        time.sleep(6)
        before = {name: driver.spent_ns for name, driver in drivers.items()}
        costs = steady_cost(running, 30, warm_up=0)
        for name, (cpu, _) in costs.items():
            spent = (drivers[name].spent_ns - before[name]) / 1e6 / 30 / 8
            print(
                f"  {name:10}{spent:5.2f} ms in the driver; {cpu / 10:.2f} % of a core in all,"
                f" {cpu / costs['gpustat'][0]:.1f} times gpustat's"
            )


def rate():
    """Samples that reach InfluxDB at --polling_interval=0.01: 8 GPUs with an H100's call times."""
    with Lab() as lab:
        server = lab.influx()
        options = ("--polling_interval=0.01", "--duration=30")
        assert lab.daemon(lab.driver(real_times=True), *options, server=server).wait(60) == 0
        (row,) = server.query("SELECT count(power_watts) FROM gpu_measurements", "bench")
    print(f"  {100 * (row['count'] - 2 * 8) / (8 * 3000):.2f} % of 24,000")  # less first and last


def start():
    """From exec to the first sample's time, and --help; medians of 9."""
    firsts, helps, bare = [], [], []
    with Lab() as lab:
        driver, server = lab.driver(), lab.influx()
        for number in range(9):
            began = time.time_ns()
            lab.daemon(driver, "--duration=0.01", server=server, database=f"d{number}").wait()
            (row,) = server.query("SELECT first(up) FROM gpu_measurements", f"d{number}")
            firsts.append((row["time"] - began) / 1e9)
            for times, command in (
                (helps, [*GPUMON, "--help"]),
                (bare, [sys.executable, "-c", ""]),
            ):
                began = time.perf_counter()
                subprocess.run(command, capture_output=True, env=environment(driver, lab.folder()))
                times.append(time.perf_counter() - began)
    first, help_, python = map(statistics.median, (firsts, helps, bare))
    print(f"  first sample {first:.3f} s, --help {help_:.3f} s, Python alone {python:.3f} s")


def replay():
    """A day's backlog of 8 simulated GPUs, sent by a daemon that goes on sampling."""
    with Lab() as lab:
        server, state = lab.influx(), lab.folder()
        settings = load_settings({"host": server.url, "database": "bench", "hostname": "old"})
        folder = spool_folder(state, settings.endpoint)
        spool, encoder, count = Spool(folder, 10**10), Encoder(settings.labels), 0
        for batch in flushes(seconds=DAY):
            spool.append([encoder.line(point) for point in batch])
            count += len(batch)
        spool.close()
        size, memory = spool.size, []
        daemon = lab.daemon(lab.driver(), f"--state_dir={state}", server=server)
        daemon.wait_for_output("Created")
        began = time.perf_counter()
        while backlog_bytes(folder) > 100_000:
            time.sleep(0.5)
            memory.append(resident_mib(daemon.pid))
        seconds = time.perf_counter() - began
        assert daemon.stop() == 0
        (agent,) = server.query(
            "SELECT max(missed_ticks) FROM gpu_measurements_agent WHERE host != 'old'", "bench"
        )
        (row,) = server.query("SELECT count(up) FROM gpu_measurements WHERE host = 'old'", "bench")
    print(f"  {count:,} points in {size / 1e6:.0f} MB of spool: {count / seconds:,.0f} points/s")
    print(f"  {row['count']:,} of {8 * DAY:,} GPU samples arrived; {agent['max']} ticks missed")
    early, late = max(memory[: len(memory) // 4]), max(memory)
    print(f"  peak memory {early:.1f} MiB in the first quarter, {late:.1f} MiB over all")


def growth():
    """CPU at 1 Hz into InfluxDB as GPUs and processes grow, side by side for 30 s."""
    with Lab() as lab:
        server, sizes = lab.influx(), [(8, 8), (64, 64), (8, 800)]
        drivers = {size: lab.driver(*size) for size in sizes}
        running = {
            size: lab.daemon(driver, f"--hostname={size}", server=server)
            for size, driver in drivers.items()
        }
        for (gpus, processes), (cpu, memory) in steady_cost(running, 30).items():
            each = f"{cpu / gpus:.2f} for each GPU, {cpu / processes:.3f} for each process"
            print(
                f"  {gpus:2} GPUs, {processes:3} processes:"
                f" {cpu:5.2f} ms/s ({each}), {memory:.0f} MiB"
            )


def many_jobs():
    """CPU at 1 Hz on 8 GPUs with 100 and with 1,000 Slurm jobs, side by side for 40 s."""
    with Lab() as lab:
        drivers = {count: lab.driver() for count in (100, 1000)}
        states = {count: lab.folder() for count in drivers}
        for count, driver in drivers.items():
            pids = [lab.job(SLURM_JOB_ID=str(5000 + number)) for number in range(count)]
            for index, gpu in enumerate(driver.gpus):
                gpu.set_processes([Process(pid, 2**27, 1) for pid in pids[index::8]])
        running = {n: lab.daemon(drivers[n], f"--state_dir={states[n]}") for n in drivers}
        costs = steady_cost(running, 40, warm_up=10)
        for count, (cpu, memory) in costs.items():
            assert running[count].stop() == 0
            jobs = {row["job_id"] for row in stored("job", states[count])}
            missed = stored("agent", states[count])[-1]["missed_ticks"]
            print(
                f"  {len(jobs):5,} jobs: {cpu:5.1f} ms/s, {cpu / costs[100][0]:4.1f} times,"
                f" {memory:.0f} MiB, {missed} ticks missed"
            )


def slow_driver():
    """Ticks at 1 Hz on 8 GPUs when each driver call takes 5 ms, over 20 s."""
    with Lab() as lab:
        driver, state = lab.driver(), lab.folder()
        driver.delay(0.005)
        daemon = lab.daemon(driver, "--duration=20", f"--state_dir={state}")
        assert daemon.wait(60) == 0
        rows, agent = stored("gpu", state), stored("agent", state)[-1]
    profiled = sum("sm_active_percent" in row for row in rows)
    print(f"  {sum(row['up'] for row in rows)} of {len(rows)} GPU points up, {profiled} profiled")
    print(f"  {agent['missed_ticks']} ticks missed")


def log_summary():
    """gpumon report on a log of 200,000 rows, and on one a tenth as long."""
    with Lab() as lab:
        batches = list(flushes(2500))
        for copies in (1, 10):
            log = CsvFile(path := lab.folder() / "log.csv", load_settings().labels)
            for later_ns in (copy * DAY * 10**9 for copy in range(copies)):
                for batch in batches:
                    log.store([each._replace(time_ns=each.time_ns + later_ns) for each in batch])
            log.close(0)
            began = time.perf_counter()
            child = subprocess.Popen([*GPUMON, "report", path], stdout=subprocess.DEVNULL)
            peak = 0
            while child.poll() is None:
                peak = max(peak, resident_mib(child.pid))
                time.sleep(0.05)
            print(
                f"  {20_000 * copies:,} rows: {time.perf_counter() - began:.1f} s, {peak:.0f} MiB"
            )
