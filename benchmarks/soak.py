"""A long life in a few minutes, of the daemon and of gpumon serve."""

import contextlib
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.harness import GPUMON, Lab, resident_mib
from gpumon.config.settings import load_settings
from gpumon.daemon.recorder import DaemonRecorder
from gpumon.model.periods import SECOND
from gpumon.sampling.sampler import Clock, Sampler
from gpumon.sources.gpus import GpuSource
from gpumon.sources.host import HostSource
from gpumon.sources.nvidia.driver import NvidiaDriver
from gpumon.storage.choice import open_store
from tests.servers import VictoriaServer
from tests.standin import Process
from tests.support import free_port, wait_for
from tests.web.client import get

TICKS, ROUND = 1_000_000, 100_000
SERVE_ROUNDS, QUESTIONS_PER_ROUND, VISITORS, OUTAGE_ROUND = 6, 300, 4, 3
QUESTIONS = (
    *("/?", "/health?", "/usage?", "/host?name=soak&", "/jobs?", "/api/v1/report?by=job&"),
    *("/usage?by=nothing&", "/job?id=nothing&"),
)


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


def serve_soak():
    """gpumon serve --notify and the daemon's --web, with visitors, lost GPUs and an outage."""
    for name in ("the local history", "InfluxDB", "VictoriaMetrics"):
        print(f"  {name}:", flush=True)
        with Lab() as lab:
            _soak_pages(lab, name)


def _soak_pages(lab, store):
    from tests.receivers import Webhook

    server, options = None, [f"--state_dir={lab.folder()}"]
    if store != "the local history":
        is_influx = store == "InfluxDB"
        server = lab.influx() if is_influx else lab.enter_context(VictoriaServer(lab.folder()))
        options += [f"--host={server.url}", "--username=admin", "--password=pw"]
    driver, hook = lab.driver(gpus=SERVE_ROUNDS), lab.enter_context(contextlib.closing(Webhook()))
    ports = {"serve": free_port(), "--web": free_port()}
    daemon = lab.daemon(driver, *options, "--hostname=soak", "--web", ports["--web"])
    daemon.wait_for_output("pages are at")
    command = [*GPUMON, "serve", ports["serve"], *options, f"--env_file={os.devnull}"]
    serve = lab.start([*command, "--notify", hook.url], driver)
    serve.wait_for_output("pages are at")
    wait_for(lambda: get(ports["serve"], "/usage").status == 200, timeout=120)
    (child,) = psutil.Process(daemon.pid).children()
    processes, counts = {"serve": psutil.Process(serve.pid), "--web": child}, []
    for number in range(1, SERVE_ROUNDS + 1):
        driver.gpus[number - 1].fail(15)
        is_outage = server and number == OUTAGE_ROUND
        if is_outage:
            server.stop()
        statuses = {status for port in ports.values() for status in _visit(port, number)}
        assert (503 if is_outage else 200) in statuses and 500 not in statuses, statuses
        if is_outage:
            server.start()
        wait_for(lambda count=number: len(hook.messages) >= count, timeout=120)
        counts.append({name: _counts_at_rest(each) for name, each in processes.items()})
        figures = (
            f"{name} {resident_mib(processes[name].pid):.1f} MiB, {threads} threads,"
            f" {descriptors} descriptors"
            for name, (threads, descriptors) in counts[-1].items()
        )
        print(f"    {number * QUESTIONS_PER_ROUND:5,} questions: {'; '.join(figures)}", flush=True)
    assert counts[-1] == counts[0], "The threads or the descriptors have not stayed flat."


def _visit(port, round_number):
    """Asks one round's questions about the last 30 s, so that the answers do not grow.

    Each period differs a little, so that the cache cannot answer.
    """
    numbers = range(round_number * QUESTIONS_PER_ROUND, (round_number + 1) * QUESTIONS_PER_ROUND)
    paths = [f"{QUESTIONS[n % len(QUESTIONS)]}since=30.{n:06}s" for n in numbers]
    with ThreadPoolExecutor(VISITORS) as visitors:
        return [reply.status for reply in visitors.map(lambda path: get(port, path), paths)]


def _counts_at_rest(process):
    """Returns the fewest threads and descriptors of some seconds, as the notifier keeps reading."""
    samples = []
    for _ in range(30):
        time.sleep(0.1)
        samples.append((process.num_threads(), process.num_fds()))
    return tuple(map(min, zip(*samples, strict=True)))
