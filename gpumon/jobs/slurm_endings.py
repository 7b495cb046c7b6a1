"""Asks Slurm how a job ended, after the job has left this host's GPUs."""

import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from gpumon.jobs.identity import SCHEDULER
from gpumon.model.errors import PartErrors
from gpumon.model.events import EventKind, event
from gpumon.model.periods import SECOND
from gpumon.model.points import Point
from gpumon.sampling.poller import Poller
from gpumon.sources.processes.slurm import job_states

ASK_SECONDS = 60  # by default, squeue knows a job for 5 minutes after its end
MAX_SILENT_ANSWERS = 5
MAX_JOBS = 1000
# A time limit, a cancellation and a preemption are no failures.
_FAILED = ("FAILED", "OUT_OF_MEMORY", "NODE_FAIL")
_UNFINISHED = ("RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT")


class _Job(NamedTuple):
    user: str
    start_ns: int  # when it first took a GPU here
    silent_answers: int = 0


class SlurmEndings:
    """One call of squeue covers all jobs. It is made on a thread, and only while a job waits."""

    def __init__(self, errors: PartErrors) -> None:
        self._errors = errors
        self._poller: Poller | None = None
        self._ends: deque[Point] = deque(maxlen=MAX_JOBS)
        self._failures: deque[Point] = deque()
        self._jobs: dict[str, _Job] = {}  # only the poller's thread uses this

    def follow(self, events: Iterable[Point]) -> list[Point]:
        """Takes a full sample's job events. Returns a `job_failed` for each new failure."""
        for each in events:
            is_slurms = each.fields["job_kind"] == SCHEDULER and each.fields["job_id"].isdecimal()
            if is_slurms and each.tag("kind") == EventKind.JOB_END:
                self._ends.append(each)
                self._poller = self._poller or Poller(self._poll, ASK_SECONDS, self._errors)
        return [self._failures.popleft() for _ in range(len(self._failures))]

    def close(self) -> None:
        if self._poller:
            self._poller.close()

    def _poll(self) -> None:
        """A new job is asked about in the next round, since its script has hardly ended yet."""
        states = job_states(self._jobs) if self._jobs else {}
        for job_id, job in list(self._jobs.items()):
            if (state := states.get(job_id)) in _UNFINISHED:
                continue
            if state is None and job.silent_answers < MAX_SILENT_ANSWERS:
                self._jobs[job_id] = job._replace(silent_answers=job.silent_answers + 1)
                continue
            del self._jobs[job_id]
            if state in _FAILED:
                self._failures.append(_failure(job_id, job, state))
        while self._ends and len(self._jobs) < MAX_JOBS:
            end = self._ends.popleft()
            start_ns = end.time_ns - round(end.fields["duration_seconds"] * SECOND)
            self._jobs.setdefault(end.fields["job_id"], _Job(end.fields["user"], start_ns))


def _failure(job_id: str, job: _Job, state: str) -> Point:
    return event(
        EventKind.JOB_FAILED,
        f"Job {job_id} of {job.user} ended in Slurm's state {state}.",
        job_id=job_id,
        job_kind=SCHEDULER,
        user=job.user,
        duration_seconds=max(0, time.time_ns() - job.start_ns) / SECOND,
    )
