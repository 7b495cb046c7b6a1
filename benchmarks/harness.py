"""What the benchmarks share: the stand-in driver with jobs on it, and meters for a process."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.servers import InfluxServer
from tests.standin import Driver, Process
from tests.support import ROOT, Running

GPUMON = [sys.executable, "-m", "gpumon"]


class Lab(contextlib.ExitStack):
    """A scratch folder, and whatever is started in it; all gone on leaving."""

    def __init__(self):
        super().__init__()
        self._root = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._count = 0

    def folder(self):
        self._count += 1
        (folder := self._root / str(self._count)).mkdir()
        return folder

    def driver(self, gpus=8, processes=None, real_times=False):
        """H100s with real processes spread over them, by default one on each."""
        driver = Driver(self.folder())
        driver.install(*["h100"] * gpus)
        if real_times:
            driver.take_real_times()
        pids = [self.job() for _ in range(processes or gpus)]
        for index, gpu in enumerate(driver.gpus):
            gpu.set_processes([Process(pid, 2**27, 1) for pid in pids[index::gpus]])
        return driver

    def influx(self):
        return self.enter_context(InfluxServer(self.folder()))

    def start(self, command, driver):
        folder = self.folder()
        running = Running(list(map(str, command)), folder / "log", environment(driver, folder))
        self.callback(running.kill)
        return running

    def daemon(self, driver, *options, server=None, database="bench"):
        login = [server.url, "admin", "pw", database] if server else []
        return self.start([*GPUMON, *login, f"--env_file={os.devnull}", *options], driver)

    def job(self, **environment):
        job = subprocess.Popen(["sleep", "3600"], env=os.environ | environment)
        self.callback(job.wait)
        self.callback(job.kill)
        return job.pid


def environment(driver, state):
    own = {k: v for k, v in os.environ.items() if not k.startswith(("GPUMON_", "INFLUXDB_"))}
    return own | driver.environment() | {"XDG_STATE_HOME": str(state), "PYTHONPATH": str(ROOT)}


def cpu_seconds(pid):
    """Of all its threads, ended ones too, to the nanosecond: /proc counts in 10 ms."""
    return time.clock_gettime((~pid << 3) | 2)


def resident_mib(pid):
    return psutil.Process(pid).memory_info().rss / 2**20


def steady_cost(running, seconds, warm_up=6):
    """For each named process: CPU in ms a second, and resident MiB."""
    time.sleep(warm_up)
    before = {name: cpu_seconds(each.pid) for name, each in running.items()}
    time.sleep(seconds)
    for name, each in running.items():
        assert each.alive, f"{name} has ended:\n{each.output()}"
    return {
        name: (1000 * (cpu_seconds(each.pid) - before[name]) / seconds, resident_mib(each.pid))
        for name, each in running.items()
    }
