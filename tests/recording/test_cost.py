"""Counts what the daemon does on an ordinary tick and on a full sample. It times nothing.

The budgets are a little above today's counts, for 8 busy H100s. Before raising one, run
`make bench ARGS="cost driver_time"` and check the figures of docs/performance.md.
"""

import contextlib
import os
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from gpumon.config.shared import system_path
from gpumon.health.client import HealthClient
from gpumon.model.errors import PartErrors
from gpumon.recording.stages import live_stages
from gpumon.sampling.pipeline import Pipeline
from gpumon.sources.nvidia.profiling import MIN_WINDOW
from gpumon.storage.influx.lines import Encoder
from tests.support import wait_for
from tests.ticks import tick_at


class Cost(NamedTuple):
    driver_calls: int
    files_opened: int
    python_calls: int


ORDINARY_TICK = Cost(driver_calls=105, files_opened=0, python_calls=300)
FULL_SAMPLE = Cost(driver_calls=258, files_opened=8, python_calls=3300)
_FILE_EVENTS = ("open", "os.listdir", "os.scandir", "os.mkdir", "os.rename", "os.remove")
_listeners = []


def _audit(event, arguments):
    if _listeners and event in _FILE_EVENTS:
        _listeners[0](arguments[0])


sys.addaudithook(_audit)  # it cannot be removed again


@contextlib.contextmanager
def files_used():
    """Gives a list of each thread and the path that it opens, lists or changes."""
    used = []
    _listeners.append(lambda path: used.append((threading.current_thread(), str(path))))
    try:
        yield used
    finally:
        _listeners.clear()


def is_on_the_ticks_path(thread):
    return thread is threading.main_thread() or thread.name == "gpumon-driver"


@pytest.fixture
def python_calls():
    """A list that grows with each call of a Python function on the sampler's or a driver thread."""
    calls = []

    def profile(frame, event, _):
        if event == "call" and is_on_the_ticks_path(threading.current_thread()):
            calls.append(frame.f_code.co_name)

    threading.setprofile(profile)
    sys.setprofile(profile)
    yield calls
    sys.setprofile(None)
    threading.setprofile(None)


def test_a_tick_stays_within_its_budget(python_calls, driver, start_daemon):
    driver.install(*["h100"] * 8)
    daemon = start_daemon()
    for gpu in driver.gpus:
        daemon.start_job(gpu, utilization=90)
    encoder = Encoder(daemon.recorder.settings.labels)
    daemon.steps(31)

    def cost_of_a_step():
        last_step = time.monotonic()
        wait_for(lambda: time.monotonic() - last_step > MIN_WINDOW)  # so that it also profiles
        with files_used() as used:
            driver_calls, start = driver.calls(), len(python_calls)
            for point in daemon.step():
                encoder.line(point)
            calls = len(python_calls) - start
        files = [path for thread, path in used if is_on_the_ticks_path(thread)]
        return Cost(driver.calls() - driver_calls, len(files), calls)

    costs = [cost_of_a_step() for _ in range(25)]
    # The least of each kind, since a busy machine can make the watchdog start more threads.
    ordinary, full = min(costs[1:4] + costs[5:9]), min(costs[4::5])
    for cost, budget in ((ordinary, ORDINARY_TICK), (full, FULL_SAMPLE)):
        assert 0.7 * budget.driver_calls < cost.driver_calls <= budget.driver_calls
        assert cost.files_opened <= budget.files_opened
        assert 0 < cost.python_calls <= budget.python_calls


def outside_the_machine(used):
    """Returns the paths that the sampler's thread has used, other than the kernel's own files."""
    kernels = tuple(
        str(root / name) for name in ("proc", "sys") for root in (Path("/"), system_path("/"))
    )
    paths = {path for thread, path in used if thread is threading.main_thread()}
    return {path for path in paths if not path.startswith(kernels)}


def test_the_daemons_sampler_thread_uses_no_file_but_the_kernels(driver, start_daemon):
    Path("jobs").mkdir()
    Path("jobs/1").write_text("42\n")
    leader, standby = (start_daemon(job_mapping_dir="jobs") for _ in range(2))
    leader.start_job(driver.gpus[0], utilization=90)
    driver.gpus[1].xid(48)
    with files_used() as used:
        for _ in range(400):
            leader.step()
            standby.step()
        wait_for(lambda: any(os.environ["XDG_STATE_HOME"] in path for _, path in used))
    assert outside_the_machine(used) == set()


def test_the_sampler_thread_of_top_uses_no_file_but_the_kernels(driver, start_daemon):
    daemon = start_daemon()
    points = daemon.step()
    settings = daemon.recorder.settings
    pipeline = Pipeline(live_stages(settings, HealthClient(settings)), PartErrors())
    with files_used() as used:
        samples = [pipeline.process(tick_at(second), points) for second in range(3)]
    pipeline.close()
    assert [sample.failed_stages for sample in samples] == [(), (), ()]
    assert outside_the_machine(used) == set()
