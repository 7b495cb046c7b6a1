"""A short look at this machine's GPUs, for doctor and `gpumon health`."""

import threading
import time
from dataclasses import replace
from typing import NamedTuple

from gpumon.config.settings import Settings
from gpumon.health.client import HealthClient
from gpumon.model.catalogue import EVENT, GPU
from gpumon.model.gpus import gpu_id
from gpumon.model.points import Point
from gpumon.queries.fleet import HostNow, host_now
from gpumon.recording.recorder import Recorder
from gpumon.sampling.sampler import Output, Tick
from gpumon.sampling.schedule import Depth

INTERVAL = 0.25  # profiling needs over 0.1 s between two samples


class ProbeResult(NamedTuple):
    host: HostNow  # it has no GPU and no verdict if the driver gave no answer in time
    events: list[Point]
    driver_problem: str | None
    has_daemon: bool


class _Samples(Output):
    """Each GPU as it last was, with every field that any sample had while it was up."""

    def __init__(self, count: int) -> None:
        self.gpus: list[Point] | None = None
        self.events: list[Point] = []
        self.is_done = threading.Event()
        self._left = count

    def write(self, tick: Tick, points: list[Point]) -> None:
        self.events += [point for point in points if point.measurement == EVENT]
        if tick.depth is not Depth.FULL:
            return
        before = {gpu_id(gpu.tags): gpu.fields for gpu in self.gpus or () if gpu.fields["up"]}
        self.gpus = [
            gpu._replace(fields=before.get(gpu_id(gpu.tags), {}) | gpu.fields)
            if gpu.fields["up"]
            else gpu
            for gpu in points
            if gpu.measurement == GPU
        ]
        self._left -= 1
        if self._left <= 0:
            self.is_done.set()


def probe_local(
    settings: Settings, samples: int, seconds: float, system_only: bool = False
) -> ProbeResult:
    """Takes that many samples, or as many as it can in that time."""
    taken, observer = _Samples(samples), HealthClient(settings, system_only)
    settings = replace(settings, polling_interval=INTERVAL)
    recorder = Recorder(settings, sinks=[taken], full_interval=0, observer=observer)
    recorder.start()
    taken.is_done.wait(seconds)
    gpus, fields, notes = taken.gpus, observer.host, observer.notes()
    problem = recorder.connection.problem.message if recorder.connection else None
    recorder.stop(last_sample=False)
    host = host_now(settings.labels.host, time.time_ns(), gpus or [])
    if gpus is None:
        problem = problem or "The NVIDIA driver does not answer. See what dmesg says about NVRM."
        fields, notes = {"host_health_reason": problem.rstrip(".")}, []
    host = host._replace(fields=fields, notes=notes)
    return ProbeResult(host, taken.events, problem, bool(observer.live))
