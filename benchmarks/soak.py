"""A long life in a few minutes: the real sampler, spool and server, on a clock that races."""

import logging
import os
import time

import psutil

from benchmarks.harness import Lab
from gpumon.config.settings import load_settings
from gpumon.daemon.recorder import DaemonRecorder
from gpumon.model.periods import SECOND
from gpumon.sampling.sampler import Clock, Sampler
from gpumon.sources.gpus import GpuSource
from gpumon.sources.host import HostSource
from gpumon.sources.nvidia.driver import NvidiaDriver
from gpumon.storage.choice import open_store
from tests.standin import Process

TICKS, ROUND = 1_000_000, 100_000


def soak():
    """A million ticks on 2 GPUs. PIDs change all the time; a GPU and the server fail in turn."""
    logging.getLogger("gpumon").setLevel(logging.ERROR)
    with Lab() as lab:
        driver, server = lab.driver(gpus=2), lab.influx()
        driver.attach()
        login = {"host": server.url, "username": "admin", "password": "pw"}
        settings = load_settings(login | {"state_dir": lab.folder()}, env_file=os.devnull)
        recorder = DaemonRecorder(settings, [(open_store(settings), 0.1)])
        sources, first, me = (
            [GpuSource(NvidiaDriver()), HostSource()],
            int(time.time()) - TICKS,
            psutil.Process(),
        )
        tick = 0
        sampler = Sampler(sources, Clock(lambda: (first + tick) * SECOND, lambda: float(tick)))
        sampler.subscriptions = (recorder.subscription,)
        for source in sources:
            source.open()
        faults = {
            20_000: server.kill,
            40_000: server.start,
            50_000: lambda: driver.gpus[1].fail(15),
            51_000: driver.heal,
        }
        for tick in range(1, TICKS + 1):
            if tick % 5 == 0:
                driver.gpus[0].set_processes([Process(me.pid), Process(3_000_000 + tick)])
            if fault := faults.get(tick % ROUND):
                fault()
            sampler.step()
            if tick % (2 * ROUND) == 0:
                print(
                    f"  after {tick:9,} ticks: {me.memory_info().rss / 2**20:.1f} MiB,"
                    f" {me.num_threads()} threads, {me.num_fds()} descriptors,"
                    f" {recorder.statuses()[0].dropped} points dropped"
                )
        recorder.stop()
        sources[0].close()
