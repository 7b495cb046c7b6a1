"""Follows a run's processes, and keeps their trace and their share of each GPU."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from gpumon.accounting.amounts import Amounts
from gpumon.commands.run.midnights import Midnights
from gpumon.commands.run.parts import RunParts
from gpumon.commands.run.share import RunShare
from gpumon.config.settings import Settings
from gpumon.health.client import HealthClient
from gpumon.jobs.trace import Trace
from gpumon.model.gpus import gpu_id
from gpumon.model.periods import SECOND
from gpumon.model.points import Fields, Point
from gpumon.recording.gpu_numbers import GpuNumberStage
from gpumon.recording.recorder import Recorder
from gpumon.sampling.sampler import Output, Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.processes.owners import Owners
from gpumon.sources.processes.tree import JobState, ProcessTree
from gpumon.sources.system import user_name

# A verdict needs a sample each second, whatever is stored. More than ten do not improve it.
MIN_INTERVAL, MAX_INTERVAL = 0.1, 1.0


class Tracer(Output):
    """`started_at` is the run's start on the monotonic clock."""

    def __init__(self, settings: Settings, run_id: str, started_at: float, parts: RunParts) -> None:
        interval = min(max(settings.polling_interval, MIN_INTERVAL), MAX_INTERVAL)
        self._settings = replace(settings, polling_interval=interval)
        self._started_at = started_at
        self._tree = ProcessTree(os.getpid())
        self._trace = Trace(user_name(os.getuid()), interval, Owners().sees_host)
        self._share, self._parts = RunShare(run_id, interval), parts
        self._midnights = Midnights(time.time_ns() - SECOND)  # the run began a moment ago
        self.on_sample: Callable[[float, list[Point], JobState], None] = lambda *_: None
        self.observed: Callable[[], Fields] = dict
        self._recorder: Recorder | None = None
        self._lock = threading.Lock()
        self._is_stopped = False

    def start(self) -> None:
        """It reads the daemon's files, so it may wait for a disk."""
        stages = [HealthClient(self._settings), GpuNumberStage()]  # a trace needs single processes
        recorder = Recorder(self._settings, stages, outputs=[self], full_interval=0)
        recorder.start()
        self._recorder = recorder

    def write(self, tick: Tick, points: list[Point]) -> None:
        job = self._tree.read(tick.monotonic) if tick.depth is Depth.FULL else None
        with self._lock:
            if not self._is_stopped:
                self._trace.add_events(points)
                if job:
                    self._trace.observed = self.observed()
                    self._trace.add(tick.monotonic - self._started_at, points, job)
                    self._midnights.pass_to(tick.time_ns, self._share.totals)
                    self._parts.add(tick, self._share.add(tick, points, job.pids))
                    self.on_sample(tick.monotonic - self._started_at, points, job)

    def stop(self) -> Trace:
        """Returns the trace, after one last sample for the faults that may have ended the job."""
        if self._recorder:
            self._recorder.stop()
        with self._lock:
            self._is_stopped = True
        self._parts.add_last(self._share.finish())
        self._midnights.pass_to(time.time_ns(), self._share.totals)
        totals = {gpu_id(tags): amounts for tags, amounts in self._share.totals.items()}
        for gpu in self._trace.gpus():
            if gpu.is_attributed:
                gpu.booked = totals.get(gpu.gpu.id, Amounts())
                gpu.booked_until = self._midnights.of(gpu.gpu.id)
                if not gpu.booked.seconds:  # it was too brief, or too small to be a holder
                    gpu.booked = Amounts(0.0, 0.0, 0.0)
        return self._trace
