"""Reads the jobs' waits and peaks of memory. It reads five fields of the job record."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from gpumon.jobs.parts import LAST
from gpumon.model.catalogue import JOB_PART
from gpumon.model.periods import HOUR, HOUR_SECONDS, MINUTE_SECONDS, SECOND, Period
from gpumon.model.points import Point, Tags
from gpumon.queries.demand.hours import Pool
from gpumon.storage.reader import Reader

LONG_WAIT_MINUTES = 10
RUN, SLURM = "run", "slurm"
_WAIT_FIELDS = {RUN: "job_waited_seconds", SLURM: "job_queued_seconds"}
_FIELDS = ("job_id", "job_launched_seconds", "part_peak_memory_bytes", *_WAIT_FIELDS.values())


class Spread(NamedTuple):
    median: float
    ninetieth: float  # nine in ten values are at most this
    highest: float

    @classmethod
    def of(cls, values: Collection[float]) -> "Spread":
        """Each quantile is a value that occurred, and is never interpolated."""
        ordered = sorted(values)
        return cls(*(ordered[math.ceil(len(ordered) * tenths / 10) - 1] for tenths in (5, 9, 10)))


class Waits(NamedTuple):
    jobs: int  # also those that started at once
    long_waits: int
    seconds: Spread


class Memory(NamedTuple):
    jobs: int
    peak_bytes: Spread
    size_bytes: int | None
    jobs_by_quarter: tuple[int, ...] | None  # with a peak in each quarter of the size


class Wait(NamedTuple):
    job_id: str
    end_seconds: float
    seconds: float


@dataclass(slots=True)
class PoolJobs:
    peaks: dict[str, int] = field(default_factory=dict)  # by job
    # By RUN and SLURM: each wait, with the GPUs that the job then got.
    waits: dict[str, dict[Wait, set[Tags]]] = field(default_factory=lambda: {RUN: {}, SLURM: {}})


def begin_snapshots(reader: Reader, period: Period) -> Iterator[Point]:
    """Gives the parts that ended in the period, and those that were open in its last hour."""
    last_hour = Period(period.end_ns - HOUR, period.end_ns)
    reads = (reader.where({"part_snapshot": [LAST]}), period), (reader, last_hour)
    return chain(*(view.rows(JOB_PART, ["model", "uuid"], _FIELDS, span) for view, span in reads))


def jobs_by_pool(
    snapshots: Iterable[Point], period: Period, mig_uuids: Collection[str]
) -> dict[Pool, PoolJobs]:
    pools: defaultdict[Pool, PoolJobs] = defaultdict(PoolJobs)
    of_gpu: dict[Tags, PoolJobs] = {}
    for snapshot in snapshots:
        gpu, fields = snapshot.tags, snapshot.fields
        if not gpu or not (job_id := fields.get("job_id")):
            continue
        if gpu not in of_gpu:
            of_gpu[gpu] = pools[
                Pool(snapshot.tag("model") or "", snapshot.tag("uuid") in mig_uuids)
            ]
        jobs = of_gpu[gpu]
        if (peak := fields.get("part_peak_memory_bytes", 0)) > jobs.peaks.get(job_id, 0):
            jobs.peaks[job_id] = peak
        for queue, name in _WAIT_FIELDS.items():
            if name in fields and "job_launched_seconds" in fields:
                # A run is launched before its wait, and a job of Slurm after it.
                end = fields["job_launched_seconds"] + (fields[name] if queue == RUN else 0)
                if end >= period.start_ns / SECOND:
                    jobs.waits[queue].setdefault(Wait(job_id, end, fields[name]), set()).add(gpu)
    return pools


def waits_of(waits: Iterable[Wait]) -> Waits | None:
    """A job that was requeued counts once, with its longest wait."""
    longest: dict[str, float] = {}
    for job_id, _, seconds in waits:
        longest[job_id] = max(seconds, longest.get(job_id, 0))
    if not longest:
        return None
    long_waits = sum(each >= LONG_WAIT_MINUTES * MINUTE_SECONDS for each in longest.values())
    return Waits(len(longest), long_waits, Spread.of(longest.values()))


def memory_of(peaks: Collection[int], size_bytes: int | None) -> Memory | None:
    if not peaks:
        return None
    if not size_bytes:
        return Memory(len(peaks), Spread.of(peaks), None, None)
    quarters = [min(4, math.ceil(4 * peak / size_bytes)) for peak in peaks]
    return Memory(len(peaks), Spread.of(peaks), size_bytes, tuple(map(quarters.count, range(1, 5))))


def waiting_by_hour(waits: dict[Wait, set[Tags]], period: Period) -> Sequence[float]:
    """Returns the GPU-seconds that were waited for in each hour of a period of whole hours."""
    count = round(period.seconds / HOUR_SECONDS)
    # Each end of a wait changes its own hour by a part, and all later hours by a whole hour.
    seconds, changes = [0.0] * (count + 1), [0] * (count + 2)
    for wait, gpus in waits.items():
        end = wait.end_seconds - period.start_ns / SECOND
        for time, change in ((end - wait.seconds, len(gpus)), (end, -len(gpus))):
            hour, rest = divmod(min(max(0, time), period.seconds), HOUR_SECONDS)
            seconds[int(hour)] += change * (HOUR_SECONDS - rest)
            changes[int(hour) + 1] += change
    waiting_gpus = 0
    for number in range(count):
        waiting_gpus += changes[number]
        seconds[number] += waiting_gpus * HOUR_SECONDS
    return seconds[:count]
