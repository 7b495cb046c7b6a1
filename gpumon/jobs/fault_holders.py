"""Stores each fault of a GPU with the jobs that held the GPU at that moment."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from gpumon.accounting.holders import by_job
from gpumon.jobs.identity import JobKey, job_key
from gpumon.model.catalogue import EVENT, GPU, PROCESS
from gpumon.model.events import FAULT_KINDS
from gpumon.model.gpus import GpuId, by_gpu, gpu_id
from gpumon.model.points import Fields, Point
from gpumon.model.states import Health
from gpumon.model.xids import XidOrigin
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import FULL_INTERVAL, max_gap

NOTICE_SECONDS = 0.9  # a listing that is younger than this may have been taken after the fault
PID_SECONDS = 10  # a process can still be named by an Xid for this long after it has left
RECENT_SECONDS = FULL_INTERVAL + 1  # a job in an older listing may have left long before the fault
MAX_NAMED_HOLDERS = 8

ListNow = Callable[[GpuId, Tick, int | None], list[Point] | None]  # see `GpuSource.list_now`


def knows_holders(fault: Point) -> bool:
    """Returns whether the fault is stored with its GPU's holders, even if there were none."""
    return "fault_holder_count" in fault.fields


def has_hit(fault: Point, *job_ids: str) -> bool:
    """Returns whether the fault is stored with one of these jobs as a holder of its GPU."""
    jobs = fault.fields.get("fault_jobs")
    return jobs is not None and not set(job_ids).isdisjoint(jobs.split(","))


class _Listing(NamedTuple):
    monotonic: float
    jobs: Sequence[Point]  # as `by_job` returns them


class ListingStage(Stage):
    """Remembers each GPU's last holders. It runs between AllocationStage and LedgerStage."""

    def __init__(self, interval: float) -> None:
        self._max_age = max_gap(max(interval, FULL_INTERVAL))
        self._listings: dict[GpuId, list[_Listing]] = {}

    def process(self, sample: Sample) -> Sample:
        listed = [p for p in sample.points if "processes" in p.fields and p.measurement == GPU]
        if not listed:
            return sample
        # A job that was given a GPU and has no process on it is only among the points.
        allocated = [p for p in sample.points if p.fields.get("processes") == 0]
        jobs, now = by_gpu([*sample.job_holders, *allocated], PROCESS), sample.tick.monotonic
        for point in listed:
            listings = self._listings.setdefault(gpu := gpu_id(point.tags), [])
            listings.append(_Listing(now, jobs[gpu]))
            while listings[1:] and now - listings[1].monotonic > PID_SECONDS:
                del listings[0]
        return sample

    def listings(self, gpu: GpuId, now: float) -> list[_Listing]:
        """Returns a GPU's last listings, the oldest first, without those from before an outage."""
        listings = self._listings.get(gpu, [])
        return [each for each in listings if now - each.monotonic <= self._max_age]


class FaultHolderStage(Stage):
    """Adds the holders to each fault's event. It needs ListingStage and a health stage before it.

    Without `list_now`, as in a simulation, the last listing counts.
    """

    def __init__(
        self, listings: ListingStage, id_of: Callable[[JobKey], str], list_now: ListNow | None
    ) -> None:
        self._listings, self._id_of, self._list_now = listings, id_of, list_now

    def process(self, sample: Sample) -> Sample:
        if EVENT not in [point.measurement for point in sample.points]:
            return sample
        tick = sample.tick

        @cache  # a flood of Xids must not become a flood of calls into the driver
        def jobs_now(gpu: GpuId, pid: int | None) -> list[_Holder] | None:
            processes = self._list_now(gpu, tick, pid) if self._list_now else None
            return None if processes is None else _holders(by_job(processes))

        def with_holders(fault: Point) -> Point:
            origin = sample.xid_origins.get(fault.time_ns, XidOrigin())
            if origin.is_backlog:
                return fault
            gpu = gpu_id(fault.tags)
            history = _History(self._listings.listings(gpu, tick.monotonic), tick.monotonic)
            # A hardware fault names whichever process ran into it, even if that held no GPU.
            must_look_up = _is_of_application(fault) and not _with_pid(history.all, origin.pid)
            now = jobs_now(gpu, origin.pid if must_look_up else None)
            holders = _holders_at(fault, origin.pid, history, now)
            return fault if holders is None else fault.with_fields(_fields(holders, self._id_of))

        points = [with_holders(p) if _is_gpu_fault(p) else p for p in sample.points]
        return sample._replace(points=points)


class _Holder(NamedTuple):
    job: JobKey
    name: str
    pids: frozenset[str]
    instances: frozenset[str]


class _History:
    """A GPU's holders in the listings before a fault was noticed."""

    def __init__(self, listings: Sequence[_Listing], now: float) -> None:
        older = [each for each in listings if now - each.monotonic >= NOTICE_SECONDS]
        since = listings[max(0, len(older) - 1) :]
        self.all = _holders(job for each in listings for job in each.jobs)
        self.before = _holders(since[0].jobs) if since else None
        self.since = _holders(job for each in since for job in each.jobs)
        self.last = _holders(since[-1].jobs) if since else None
        self.is_recent = bool(since) and now - since[0].monotonic <= RECENT_SECONDS


def _holders_at(
    fault: Point, pid: int | None, history: _History, now: list[_Holder] | None
) -> list[_Holder] | None:
    """Returns who held the GPU, or None if that is not known. `now` is None without an answer."""
    if now is None and (now := history.last) is None:
        return None
    named = _with_pid(history.all, pid) or _with_pid(now, pid)
    cause = named if _is_of_application(fault) else []
    before = now if history.before is None else history.before
    instances = _instances_hit(fault, cause)
    before, since, now = (_in_instances(each, instances) for each in (before, history.since, now))
    stayed, arrived, left = _among(before, now), _not_among(now, before), _not_among(since, now)
    if cause:
        return stayed + cause
    if _among(named, left):
        return stayed + left
    # Such a fault ends the jobs on the GPU, and the next job can come before it is noticed.
    if fault.fields.get("health") == Health.FAULTY and left and history.is_recent:
        return stayed + left + arrived
    if arrived or not left:
        return stayed + arrived
    # With no successor, the jobs that have just left are those that the fault has ended.
    return stayed + left if history.is_recent else None


def _instances_hit(fault: Point, cause: Sequence[_Holder]) -> set[str]:
    """Returns the MIG instances that a fault stays within, or nothing if it hit the whole board."""
    if fault.fields.get("health") == Health.FAULTY:
        return set()
    if "mig_instance" in fault.fields:
        return {str(fault.fields["mig_instance"])}
    return {instance for holder in cause for instance in holder.instances}


def _in_instances(holders: list[_Holder], instances: set[str]) -> list[_Holder]:
    return [h for h in holders if h.instances & instances or not (h.instances and instances)]


def _among(holders: Sequence[_Holder], others: Sequence[_Holder]) -> list[_Holder]:
    """Compares PIDs too, since a process that is ending can be listed with an unknown owner."""
    jobs, pids = {each.job for each in others}, {pid for each in others for pid in each.pids}
    return [each for each in holders if each.job in jobs or each.pids & pids]


def _not_among(holders: Sequence[_Holder], others: Sequence[_Holder]) -> list[_Holder]:
    shared = set(_among(holders, others))
    return [each for each in holders if each not in shared]


def _with_pid(holders: Sequence[_Holder], pid: int | None) -> list[_Holder]:
    """Returns the first holder that has this PID: later, the process may have lost its owner."""
    return [each for each in holders if str(pid) in each.pids][:1]


def _holders(jobs: Iterable[Point]) -> list[_Holder]:
    def listed(job: Point, field: str) -> frozenset[str]:
        return frozenset(job.fields[field].split(",") if field in job.fields else ())

    return [
        _Holder(
            job_key(job),
            f"{job.tag('user')} ({job.tag('command')})",
            *(listed(job, "pids"), listed(job, "mig_instances")),
        )
        for job in jobs
    ]


def _fields(holders: Sequence[_Holder], id_of: Callable[[JobKey], str]) -> Fields:
    if not holders:
        return {"fault_holder_count": 0}
    jobs, names = {each.job for each in holders}, sorted({each.name for each in holders})
    if (more := len(names) - MAX_NAMED_HOLDERS) > 0:
        names[MAX_NAMED_HOLDERS:] = [f"and {more} more"]
    return {
        "fault_jobs": ",".join(sorted(set(map(id_of, jobs)))),
        "fault_holders": ", ".join(names),
        "fault_holder_count": len(jobs),
    }


def _is_gpu_fault(point: Point) -> bool:
    return (
        point.measurement == EVENT and point.tag("kind") in FAULT_KINDS and bool(point.tag("gpu"))
    )


def _is_of_application(fault: Point) -> bool:
    return fault.fields.get("hardware") == 0
