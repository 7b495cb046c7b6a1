"""Where `gpumon top` gets the present from: this machine's GPUs, or the database."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from gpumon.accounting.ledger import Ledger
from gpumon.config.settings import Settings
from gpumon.health.client import HealthClient
from gpumon.health.status_file import HealthStatus, trust_rank
from gpumon.model.catalogue import GPU, MIG, PROCESS
from gpumon.model.errors import Failure
from gpumon.model.gpus import gpu_id
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Point
from gpumon.outputs.latest import Latest
from gpumon.queries.fleet import HostNow, host_now, only_gpus, read_fleet
from gpumon.queries.report import why_empty
from gpumon.recording.recorder import Recorder
from gpumon.sampling.sampler import Output, Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.processes.membership import own_job_id
from gpumon.storage.choice import FLEET_QUERY_SECONDS, open_reader

SAMPLE_SECONDS = 15

Look = Callable[[], list[HostNow]]


@contextlib.contextmanager
def database(settings: Settings, host: str | None, memory_seconds: float) -> Iterator[Look]:
    memory_ns = round(memory_seconds * SECOND)

    def look() -> list[HostNow]:
        now_ns = time.time_ns()
        if not (hosts := read_fleet(reader, now_ns, memory_ns)):
            raise Failure(why_empty(reader, Period(max(0, now_ns - memory_ns), now_ns)))
        return [only_gpus(each, settings.gpus) for each in hosts]

    with contextlib.closing(open_reader(settings, host, FLEET_QUERY_SECONDS)) as reader:
        yield look


@contextlib.contextmanager
def this_machine(settings: Settings, with_idleness: bool = True) -> Iterator[Look]:
    """Stores nothing. Telling idle from busy takes a second sample."""
    watch = _IdlenessSink(settings.polling_interval, samples=2 if with_idleness else 1)
    observer = HealthClient(settings)
    recorder = Recorder(settings, sinks=[watch], full_interval=0, observer=observer)
    name = settings.labels.host

    def look() -> list[HostNow]:
        snapshot = watch.latest.snapshot
        if not snapshot.tick or not (gpus := snapshot.of(GPU)):
            fault = recorder.connection.problem.message if recorder.connection else None
            raise Failure(
                f"{fault} --host reads a database instead."
                if fault
                else "The driver lists no such GPU. Check --gpus; gpumon doctor lists them."
            )
        holders = [_with_daemons_time(each, observer.live) for each in snapshot.of(PROCESS)]
        holders += _allocations(holders, observer.live)
        host = host_now(name, snapshot.tick.time_ns, gpus + holders + snapshot.of(MIG))
        return [host._replace(fields=observer.host, notes=observer.notes())]

    recorder.start()
    try:
        if not watch.is_ready.wait(SAMPLE_SECONDS + settings.polling_interval):
            raise Failure("The NVIDIA driver does not answer. See gpumon doctor, and dmesg.")
        yield look
    finally:
        recorder.stop()


class _IdlenessSink(Output):
    """Its ledger tells which holders are idle."""

    def __init__(self, interval: float, samples: int) -> None:
        self.latest = Latest()
        self.is_ready = threading.Event()
        self._ledger = Ledger(interval)
        self._samples_left = samples

    def write(self, tick: Tick, points: list[Point]) -> None:
        self.latest.write(tick, self._ledger.book(tick, points).points)
        if tick.depth is Depth.FULL:
            self._samples_left -= 1
            if self._samples_left <= 0 or not self.latest.snapshot.of(PROCESS):
                self.is_ready.set()


def _with_daemons_time(holder: Point, daemons: Sequence[HealthStatus]) -> Point:
    """A daemon has watched for longer, and knows since when a GPU has been idle."""
    own = holder.fields.get("idle_since_seconds")
    theirs = (each.idle_since.get(holder.tag("uuid") or "") for each in daemons)
    if not own or not (since := next(filter(None, theirs), None)):
        return holder
    since = max(min(since, own), holder.fields.get("held_since_seconds", 0))
    return holder._replace(fields=holder.fields | {"idle_since_seconds": since})


def _allocations(holders: Sequence[Point], daemons: Sequence[HealthStatus]) -> Iterator[Point]:
    """Only a daemon knows that a GPU with no process is a job's. To that job itself, it is free."""
    held = {gpu_id(holder.tags) for holder in holders}
    trusted = [each for each in daemons if trust_rank(each) == trust_rank(daemons[0])]
    for each in {point.tags: point for daemon in trusted for point in daemon.allocations}.values():
        is_ours = (job_id := own_job_id()) and each.tag("job_id") in (job_id, None)  # or hidden
        if gpu_id(each.tags) not in held and not is_ours:
            yield each
