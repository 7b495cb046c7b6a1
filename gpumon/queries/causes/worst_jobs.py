"""Keeps the jobs that have wasted the most of each kind, with the advice of their findings."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.accounting.amounts import Amounts, job_total
from gpumon.accounting.prices import JOULES_PER_KWH, Prices
from gpumon.jobs.cause_meter import WAITING_KINDS
from gpumon.jobs.findings import gpu_lost, hang, idle, killed, kinds, out_of_memory, underused, xid
from gpumon.model.causes import WASTES, Cause
from gpumon.model.periods import HOUR_SECONDS
from gpumon.queries.causes.failures import Failures
from gpumon.queries.job_part import JobPart
from gpumon.queries.job_rows import dated_id, into_jobs, job_row, job_verdict_codes

MAX_JOBS = 3  # for each kind of waste
LEAST_SECONDS = 60  # a job that has wasted less is not named
# The kinds of finding that can explain each waste. A job with none of them gets the last's advice.
_EXPLANATIONS = {
    Cause.WAITING_FOR_INPUT: WAITING_KINDS[::-1],
    Cause.HUNG: (hang.KIND.name,),
    Cause.HELD_BUT_IDLE: (underused.KIND.name, *WAITING_KINDS, idle.KIND.name),
    Cause.FAILED: tuple(each.KIND.name for each in (gpu_lost, xid, out_of_memory, hang, killed)),
}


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
    def __init__(self, prices: Prices, failures: Failures) -> None:
        self._prices, self._failures = prices, failures
        self._pieces = {cause: defaultdict[str, list[_Piece]](list) for cause in WASTES}

    def add(self, part: JobPart, time_ns: int, causes: Mapping[Cause, Amounts]) -> None:
        for cause in causes.keys() & self._pieces:
            self._pieces[cause][part.id].append(_Piece(part, time_ns, causes[cause]))

    def of(self, cause: Cause, with_costs: bool) -> list[WastefulJob]:
        # Jobs can share an ID, so a few more IDs are looked at.
        ids = heapq.nlargest(3 * MAX_JOBS, self._pieces[cause].values(), key=_seconds)
        jobs = [job for pieces in ids for job in self._jobs(cause, pieces, with_costs)]
        return sorted(jobs, key=lambda job: (-round(job.gpu_hours, 9), job.id))[:MAX_JOBS]

    def _jobs(
        self, cause: Cause, pieces: Sequence[_Piece], with_costs: bool
    ) -> Iterator[WastefulJob]:
        jobs = list(into_jobs({id(piece.part): piece.part for piece in pieces}.values()))
        for parts in jobs:
            own_parts = set(map(id, parts))
            own = [piece for piece in pieces if id(piece.part) in own_parts]
            if (seconds := _seconds(own)) < LEAST_SECONDS:
                continue
            row, joules = job_row(parts, Prices(), 0), job_total(p.amounts for p in own).joules
            uses = ((piece.time_ns, piece.part.model, piece.amounts) for piece in own)
            yield WastefulJob(
                row.id,
                row.id if parts is jobs[-1] else dated_id(row.id, row.start_ns),
                row.user,
                row.name,
                seconds / HOUR_SECONDS,
                None if joules is None else joules / JOULES_PER_KWH,
                self._prices.cost_at(uses) if with_costs else None,
                self._advice(cause, parts),
            )

    def _advice(self, cause: Cause, parts: Sequence[JobPart]) -> str:
        found = set(job_verdict_codes(parts))
        if cause is Cause.FAILED:
            failures = filter(None, map(self._failures.of, parts))
            found = {kind for failure in failures for kind in failure.finding_kinds}
        candidates = _EXPLANATIONS[cause]
        if cause is Cause.HELD_BUT_IDLE and idle.KIND.name in found:
            return idle.KIND.advice
        return kinds()[next((kind for kind in candidates if kind in found), candidates[-1])].advice


def _seconds(pieces: Sequence[_Piece]) -> float:
    return sum(piece.amounts.seconds or 0 for piece in pieces)
