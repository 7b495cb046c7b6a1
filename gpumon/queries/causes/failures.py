"""Finds the jobs and runs that are known to have failed."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpumon.jobs.endings import Ending
from gpumon.jobs.findings import gpu_lost, hang, xid
from gpumon.jobs.identity import SCHEDULER
from gpumon.jobs.stored_verdict import verdict_codes
from gpumon.model.catalogue import EVENT
from gpumon.model.events import EventKind
from gpumon.model.periods import DAY, MINUTE, SECOND, Period
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.model.xids import CONTAINED_ECC
from gpumon.queries.job_part import JobPart
from gpumon.storage.reader import Reader

# A job that ends this soon after a fatal fault has died of it. NCCL gives up after 10 minutes.
FATAL_WITHIN_NS = 15 * MINUTE
_SLACK_NS = 5 * MINUTE  # a job's end is its last sample, which can be before the fault
_IDS_IN_QUERY = 50
_FAULT_FIELDS = ("fault_jobs", "code", "health")
_END_FIELDS = ("job_id", "job_kind", "duration_seconds", "verdict_codes")
_RUN_FIELDS: tuple[str, ...] = (
    "run_id",
    "code",
    "run_signal",
    "run_has_failed",
    "duration_seconds",
    "job_gpus",
)
_RUN_FIELDS += ("verdict_codes",)


class JobFailure(NamedTuple):
    host: str | None  # None if the job may have parts on any host
    life: Period  # a requeued job has the same ID in another life
    finding_kinds: tuple[str, ...]  # those that may explain it


class Failures:
    """A job can fail long after a period, so this reads from its start until now."""

    def __init__(self) -> None:
        self.runs: dict[str, JobFailure] = {}  # by the run's ID
        self.run_verdicts: dict[str, tuple[str, ...]] = {}  # also of the runs that did not fail
        self.jobs: defaultdict[str, list[JobFailure]] = defaultdict(list)  # by the job's ID

    def read(self, reader: Reader, period: Period) -> "Failures":
        since = Period(max(0, period.start_ns - _SLACK_NS), time.time_ns() + DAY)
        since = since._replace(end_ns=max(since.end_ns, period.end_ns))
        for store in reader.with_own_history():
            for end in _events(store, EventKind.RUN_END, _RUN_FIELDS, since):
                if "run_id" not in end.fields or _life(end).start_ns >= period.end_ns:
                    continue
                codes = self.run_verdicts[end.fields["run_id"]] = verdict_codes(end.fields)
                if _has_run_failed(end):
                    self.runs[end.fields["run_id"]] = JobFailure(end.tag("host"), _life(end), codes)
        by_slurm = ((end, ()) for end in _events(reader, EventKind.JOB_FAILED, _END_FIELDS, since))
        for end, kinds in (*_jobs_with_fatal_faults(reader, since), *by_slurm):
            if "job_id" in end.fields and _life(end).start_ns < period.end_ns:
                # Each host asks Slurm for itself, but only one host has seen a fault.
                is_spread = kinds and end.fields.get("job_kind") == SCHEDULER
                host = None if is_spread else end.tag("host")
                self.jobs[end.fields["job_id"]].append(JobFailure(host, _life(end), kinds))
        return self

    def of(self, part: JobPart) -> JobFailure | None:
        """A run that failed within a scheduler's job does not make the whole job a failure."""
        if part.run_id in self.runs:
            return self.runs[part.run_id or ""]
        for failure in self.jobs.get(part.id, ()):
            start_ns, end_ns = failure.life
            is_in_life = part.start_ns < end_ns and part.end_ns > start_ns
            if is_in_life and failure.host in (None, part.host):
                return failure
        return None


def _events(
    reader: Reader, kind: EventKind, fields: tuple[str, ...], period: Period
) -> Iterator[Point]:
    return reader.where({"kind": [kind.value]}).rows(EVENT, ["host"], fields, period)


def _life(end: Point) -> Period:
    return Period(end.time_ns - round(end.fields.get("duration_seconds", 0) * SECOND), end.time_ns)


def _has_run_failed(end: Point) -> bool:
    get = end.fields.get
    if not (get("run_id") and get("job_gpus")):
        return False
    return bool(get("run_has_failed", Ending(get("code"), get("run_signal")).is_known_failure))


def _jobs_with_fatal_faults(
    reader: Reader, period: Period
) -> Iterator[tuple[Point, tuple[str, ...]]]:
    """Yields the `job_end` of each job that ended soon after such a fault, or that hung."""
    faults = defaultdict(list)
    for kind, finding in ((EventKind.XID, xid.KIND), (EventKind.GPU_LOST, gpu_lost.KIND)):
        for fault in _events(reader, kind, _FAULT_FIELDS, period):
            get = fault.fields.get
            is_fatal = get("health") == Health.FAULTY or get("code") == CONTAINED_ECC
            if is_fatal or kind is EventKind.GPU_LOST:
                for job_id in filter(None, get("fault_jobs", "").split(",")):
                    faults[fault.tag("host") or "", job_id].append((fault.time_ns, finding.name))
    places = sorted(faults)
    for first in range(0, len(places), _IDS_IN_QUERY):
        hosts, job_ids = zip(*places[first : first + _IDS_IN_QUERY], strict=True)
        view = reader.where({"host": hosts}).having("job_id", *job_ids)
        for end in _events(view, EventKind.JOB_END, _END_FIELDS, period):
            start_ns, end_ns = _life(end)
            if hang.KIND.name not in verdict_codes(end.fields):
                start_ns = max(start_ns, end_ns - FATAL_WITHIN_NS)
            own = faults.get((end.tag("host") or "", end.fields["job_id"]), ())
            if kinds := [kind for ns, kind in own if start_ns <= ns <= end_ns + _SLACK_NS]:
                yield end, tuple(kinds)
