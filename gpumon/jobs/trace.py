"""Keeps what one job did on each GPU, from the sampler's points and the job's process tree."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from gpumon.accounting.energy import EnergyMeter
from gpumon.jobs import thresholds as limit
from gpumon.jobs.hangs import Hangs
from gpumon.jobs.readings import of_the_gpu, of_the_host
from gpumon.jobs.timeline import MAX_BUCKETS, Bucket, Timeline, known
from gpumon.model.catalogue import EVENT, GPU, HOST, MIG, PID
from gpumon.model.events import FAULT_KINDS, EventKind
from gpumon.model.gpus import Gpu, GpuId, gpu_id, gpu_of
from gpumon.model.points import Fields, Point, Tags
from gpumon.model.states import Health
from gpumon.sampling.schedule import max_gap
from gpumon.sources.processes.tree import JobState

MAX_FAULTS, MAX_OTHERS = 200, 8
MOVED_BYTES = limit.MEMORY_MOVED_MIB * 2**20


class GpuFault(NamedTuple):
    first: Point
    repeats: int


class Amounts(NamedTuple):
    held_seconds: float
    idle_seconds: float | None
    joules: float | None


class GpuTrace:
    """One GPU, over the time in which the job held it."""

    def __init__(self, tags: Tags, interval: float, is_attributed: bool, max_buckets: int) -> None:
        self.gpu = gpu_of(tags)
        self.is_attributed = is_attributed  # otherwise the driver does not say whose processes
        self.memory_moved = False
        self.mig_instance: int | None = None
        self.timeline = Timeline(interval, max_buckets)
        self.total = Bucket()
        self.seconds_at = [0.0] * 101  # by utilization
        self.others: set[tuple[str, str]] = set()  # user and command
        self.own_user_seconds = 0.0  # beside a process of our own user that is not the job's
        self.joules: float | None = None
        self.is_energy_estimated = False
        self.booked: Amounts | None = None  # what the ledger has of a stored job
        self.stall = (0.0, 0.0)  # the longest idle stretch after some work: length and start
        self._worked_at: float | None = None
        self._idle_seconds = 0.0

    @property
    def is_ours(self) -> bool:
        return self.is_attributed or self.memory_moved

    @property
    def amounts(self) -> Amounts:
        idle_seconds = known(self.total.mean("is_idle") * self.total.seconds)
        return self.booked or Amounts(self.total.seconds, idle_seconds, self.joules)

    def add(self, elapsed: float, seconds: float, values: Fields) -> None:
        self.timeline.add(elapsed, seconds, values)
        self.total.add(elapsed, seconds, values)
        if "utilization_percent" not in values:
            return
        self.seconds_at[round(values["utilization_percent"])] += seconds
        if not values["is_idle"]:
            self._worked_at, self._idle_seconds = elapsed, 0.0
        elif self._worked_at is not None:
            self._idle_seconds += seconds
            self.stall = max(self.stall, (self._idle_seconds, self._worked_at))


def gpus_of(traces: Iterable[GpuTrace]) -> tuple[Gpu, ...]:
    return tuple(trace.gpu for trace in traces)


class _Board:
    """What is followed on every GPU, held or not."""

    def __init__(self, interval: float) -> None:
        self.trace: GpuTrace | None = None
        self.meter = EnergyMeter(max_gap(interval))
        self.least_memory, self.most_memory = math.inf, 0.0


class Trace:
    """`sees_host` says that the driver's PIDs are ours, so that an unknown one is not the job's."""

    def __init__(
        self, user: str, interval: float, sees_host: bool = True, max_buckets: int = MAX_BUCKETS
    ) -> None:
        self._user, self._interval, self._sees_host = user, interval, sees_host
        self._boards: dict[GpuId, _Board] = {}
        self._max_buckets = max_buckets
        self._elapsed: float | None = None
        self.hangs = Hangs()
        self.faults: dict[object, GpuFault] = {}
        self.driver_fault: Point | None = None
        self.unwatched_seconds = 0.0
        self.health: dict[Gpu, tuple[Health, str]] = {}  # each GPU's worst, with the reason

    @property
    def has_readings(self) -> bool:
        return bool(self._boards)

    def gpus(self, visible: Collection[Gpu] | None = None) -> list[GpuTrace]:
        """Those that the job used or, where that cannot be told, may have used."""
        traces = [board.trace for board in self._boards.values() if board.trace]
        traces.sort(key=lambda trace: (trace.gpu.id.host or "", trace.gpu.index))
        possible = [trace for trace in traces if visible is None or trace.gpu.is_among(visible)]
        return (
            [trace for trace in traces if trace.is_attributed]
            or [trace for trace in possible if trace.memory_moved]
            or possible
        )

    def add_events(self, points: Iterable[Point]) -> None:
        for point in (point for point in points if point.measurement == EVENT):
            key = (point.tags, point.fields["code"], point.fields.get("mig_instance"))
            if point.tag("kind") == EventKind.DRIVER_DOWN:
                self.driver_fault = self.driver_fault or point
            elif key in self.faults:
                self.faults[key] = GpuFault(self.faults[key].first, self.faults[key].repeats + 1)
            elif point.tag("kind") in FAULT_KINDS and len(self.faults) < MAX_FAULTS:
                self.faults[key] = GpuFault(point, 0)

    def add(self, elapsed: float, points: Iterable[Point], job: JobState) -> None:
        """Takes a full sample, which stands for the time since the one before."""
        seconds = elapsed - (self._elapsed or 0)
        if self._elapsed is None or seconds > max_gap(self._interval):
            self.unwatched_seconds += max(0, seconds - self._interval)
            seconds = min(seconds, self._interval)
        self._elapsed = elapsed
        by_gpu = defaultdict(list)
        for point in points:
            by_gpu[gpu_id(point.tags)].append(point)
        held = {}
        for identity, group in by_gpu.items():
            host = [p for p in by_gpu.get(GpuId(identity.host, None), ()) if p.measurement == HOST]
            for gpu in (p for p in group if p.measurement == GPU and p.fields["up"]):
                self._note_health(gpu)
                if values := self._add_gpu(elapsed, max(seconds, 1e-6), gpu, group + host, job):
                    held[gpu_of(gpu.tags)] = values
        # A job's last samples come after it has let go, or have no readings that are its own.
        if any("utilization_percent" in values for values in held.values()):
            self.hangs.add(elapsed, seconds, held)

    def _note_health(self, point: Point) -> None:
        gpu, health = gpu_of(point.tags), point.fields.get("health", 0)
        if health > self.health.get(gpu, (Health.HEALTHY,))[0]:
            self.health[gpu] = (
                Health(health),
                point.fields.get("health_reason", "see gpumon health"),
            )

    def _add_gpu(
        self, elapsed: float, seconds: float, gpu: Point, group: list[Point], job: JobState
    ) -> Fields | None:
        """Returns the readings, if the job holds this GPU."""
        if (identity := gpu_id(gpu.tags)) not in self._boards:
            self._boards[identity] = _Board(self._interval)
        board = self._boards[identity]
        holders = [point for point in group if point.measurement == PID]
        own = [point.fields for point in holders if point.fields["pid"] in job.pids]
        is_attributed = bool(board.trace and board.trace.is_attributed)
        is_held = bool(own) or (not is_attributed and self._may_hide_job(gpu.fields, holders))
        if is_held and (not board.trace or (own and not is_attributed)):
            board.trace = GpuTrace(gpu.tags, self._interval, bool(own), self._max_buckets)
            board.meter.reset()
        _follow_board(board, elapsed, gpu.fields, is_held)
        if not (is_held and (trace := board.trace)):
            return None
        instance = trace.mig_instance = own[0].get("mig_instance") if own else None
        values = of_the_gpu(gpu.fields, own, [p for p in group if _is_instance(p, instance)])
        values |= of_the_host(own, [p.fields for p in group if p.measurement == HOST], job)
        # Without the job's MIG instance, a neighbour cannot be told from someone in the same one.
        if own and (instance is not None or not gpu.fields.get("mig_enabled")):
            rest = [p for p in holders if p.fields["pid"] not in job.pids]
            rest = [p for p in rest if p.fields.get("mig_instance") == instance]
            values |= self._sharing(trace, rest, values.get("memory_total_bytes"), seconds)
        trace.add(elapsed, seconds, values)
        return values

    def _may_hide_job(self, gpu: Fields, holders: list[Point]) -> bool:
        if "processes" not in gpu:
            return bool(gpu.get("memory_used_bytes", math.inf) > MOVED_BYTES)
        return not self._sees_host and any(
            point.tag("user") == "unknown" and "is_infrastructure" not in point.fields
            for point in holders
        )

    def _sharing(
        self, trace: GpuTrace, rest: list[Point], memory_total: int | None, seconds: float
    ) -> Fields:
        def matter(points: list[Point]) -> bool:
            memory = 100 * (_sum(points, "memory_used_bytes") or 0) / (memory_total or math.inf)
            return max(memory, _sum(points, "utilization_percent") or 0) >= limit.OTHERS_USE_PERCENT

        rest = [point for point in rest if "is_infrastructure" not in point.fields]
        if matter([point for point in rest if point.tag("user") == self._user]):
            trace.own_user_seconds += seconds
        if not matter(others := [point for point in rest if point.tag("user") != self._user]):
            return {"is_shared": False}
        for point in [point for point in others if matter([point])] or others:
            if len(trace.others) < MAX_OTHERS:
                trace.others.add((point.tag("user") or "", point.tag("command") or ""))
        return {
            "is_shared": True,
            "others_memory_bytes": _sum(others, "memory_used_bytes"),
            "others_percent": _sum(others, "utilization_percent"),
        }


def _follow_board(board: _Board, elapsed: float, gpu: Fields, is_held: bool) -> None:
    if (memory := gpu.get("memory_used_bytes")) is not None:
        board.least_memory = min(board.least_memory, memory)
        board.most_memory = max(board.most_memory, memory)
    board.meter.add(elapsed, gpu, counts=is_held)
    if trace := board.trace:
        trace.memory_moved = board.most_memory - board.least_memory > MOVED_BYTES
        span = board.meter.span()
        trace.joules = span.joules
        trace.is_energy_estimated = span.estimated and span.joules is not None


def _is_instance(point: Point, instance: int | None) -> bool:
    return point.measurement == MIG and point.tag("mig_instance") == str(instance)


def _sum(points: list[Point], name: str) -> float | None:
    values = [point.fields[name] for point in points if name in point.fields]
    return sum(values) if values else None
