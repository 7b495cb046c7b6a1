"""Keeps the jobs that have wasted the most of each kind, with the advice of their findings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.accounting.amounts import Amounts, job_total
from gpumon.accounting.prices import JOULES_PER_KWH, Prices
from gpumon.jobs.cause_meter import WAITING_KINDS
from gpumon.jobs.findings import (
    gpu_lost,
    hang,
    idle,
    killed,
    kinds,
    memory_growth,
    memory_limit,
    out_of_memory,
    underused,
    xid,
)
from gpumon.model.causes import WASTES, Cause
from gpumon.model.periods import HOUR_SECONDS
from gpumon.queries.causes.failures import Failures
from gpumon.queries.job_part import JobPart
from gpumon.queries.job_rows import dated_id, into_jobs, job_row, job_verdict_codes
from gpumon.queries.parts import with_labels
from gpumon.storage.reader import Reader

MAX_JOBS = 3  # for each kind of waste
LEAST_SECONDS = 60  # a job that has wasted less is not named
_OF_FAILURES = (gpu_lost, xid, out_of_memory, hang, killed, memory_growth, memory_limit)
# The kinds of finding that can explain each waste. The first that a job has gives the advice.
_EXPLANATIONS = {
    Cause.WAITING_FOR_INPUT: WAITING_KINDS,
    Cause.HUNG: (hang.KIND.name,),
    Cause.HELD_BUT_IDLE: (idle.KIND.name, underused.KIND.name, *WAITING_KINDS),
    Cause.FAILED: tuple(each.KIND.name for each in _OF_FAILURES),
}
_NO_FINDING = "No cause was seen on the GPUs. See the job's last output."


class WastefulJob(NamedTuple):
    """A job, and what one kind of its waste came to in the period."""

    id: str
    reference: str  # what `gpumon job` takes to open it
    user: str | None
    name: str | None
    gpu_hours: float
    energy_kwh: float | None
    cost: float | None
    advice: str


class _Piece(NamedTuple):
    part: JobPart
    time_ns: int  # for its price
    amounts: Amounts


class WorstJobs:
    def __init__(self, reader: Reader, failures: Failures) -> None:
        self._reader, self._failures = reader, failures
        self._pieces = {cause: defaultdict[str, list[_Piece]](list) for cause in WASTES}

    def add(self, part: JobPart, time_ns: int, causes: Mapping[Cause, Amounts]) -> None:
        for cause in causes.keys() & self._pieces:
            self._pieces[cause][part.id].append(_Piece(part, time_ns, causes[cause]))

    def of(self, cause: Cause, prices: Prices) -> list[WastefulJob]:
        """Reads the labels of as few IDs as it can. Several jobs can share one."""
        jobs: list[WastefulJob] = []
        for pieces in sorted(self._pieces[cause].values(), key=_seconds, reverse=True):
            least = jobs[-1].gpu_hours * HOUR_SECONDS if len(jobs) == MAX_JOBS else LEAST_SECONDS
            if _seconds(pieces) < least:
                break
            jobs += self._jobs(cause, pieces, prices)
            jobs = sorted(jobs, key=lambda job: (-round(job.gpu_hours, 9), job.id))[:MAX_JOBS]
        return jobs

    def _jobs(
        self, cause: Cause, pieces: Sequence[_Piece], prices: Prices
    ) -> Iterator[WastefulJob]:
        unlabelled = {piece.part.key: piece.part for piece in pieces}
        jobs = list(into_jobs(with_labels(self._reader, [*unlabelled.values()])))
        for parts in jobs:
            keys = {part.key for part in parts}
            own = [piece for piece in pieces if piece.part.key in keys]
            if (seconds := _seconds(own)) < LEAST_SECONDS:
                continue
            row, joules = job_row(parts, Prices(), 0), job_total(p.amounts for p in own).joules
            yield WastefulJob(
                row.id,
                row.id if parts is jobs[-1] else dated_id(row.id, row.start_ns),
                row.user,
                row.name,
                seconds / HOUR_SECONDS,
                None if joules is None else joules / JOULES_PER_KWH,
                prices.cost_at((piece.time_ns, piece.part.model, piece.amounts) for piece in own),
                self._advice(cause, parts),
            )

    def _advice(self, cause: Cause, parts: Sequence[JobPart]) -> str:
        found = set(job_verdict_codes(parts))
        for failure in filter(None, map(self._failures.of, parts)):
            found.update(failure.finding_kinds)
        # A run sees more than a daemon does, and `gpumon job` shows the run's verdict.
        verdicts = self._failures.run_verdicts
        of_runs = {kind for part in parts for kind in verdicts.get(part.run_id or "", ())}
        own = (kind for each in (of_runs, found) for kind in _EXPLANATIONS[cause] if kind in each)
        if not (kind := next(own, None)) and cause is Cause.FAILED:
            return _NO_FINDING
        return kinds()[kind or _EXPLANATIONS[cause][0]].advice


def _seconds(pieces: Sequence[_Piece]) -> float:
    return sum(piece.amounts.seconds or 0 for piece in pieces)
