"""Reads the job record for a report's causes: the time of failed jobs, and the worst jobs."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpumon.accounting.cause_division import divide
from gpumon.model.catalogue import OWNER_TAGS
from gpumon.model.cause_fields import PART_CAUSE_FIELDS
from gpumon.model.points import Point
from gpumon.queries.causes.failures import Failures
from gpumon.queries.causes.worst_jobs import MAX_JOBS, WorstJobs
from gpumon.queries.job_part import JobPart
from gpumon.queries.part_slices import PartSlices
from gpumon.queries.parts import PART_FIELDS, PartKey, read_parts
from gpumon.queries.question import Question
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.run_tags import has_record
from gpumon.queries.slices import SLICE, slice_start_ns

CANDIDATES = 2 * MAX_JOBS  # for each kind of waste. Their exact amounts then decide
# Reading only these fields halves the time. A condition on a field would make it far longer.
_AMOUNT_FIELDS = (
    *("part_id", "job_id", "run_id", "part_ending", "duration_seconds"),
    *("part_held_seconds", "part_idle_seconds", "part_energy_joules", *PART_CAUSE_FIELDS),
)
_OWNER_FIELDS = (*OWNER_TAGS, "job_kind", "job_run_tags", "job_array_id")


class CauseRecord:
    """The constructor begins to read, so that a server works while the ledger is read."""

    def __init__(self, question: Question, plan: RollupPlan, needs_owners: bool) -> None:
        self._question, self._plan = question, plan
        reader = question.readers.boards
        self.exists = has_record(reader)
        self._is_shared = question.grouping.is_by_job or question.record.job is not None
        fields = [*dict.fromkeys(_AMOUNT_FIELDS + (_OWNER_FIELDS if needs_owners else ()))]
        fields = PART_FIELDS if self._is_shared else fields
        self._unread = read_parts(reader, plan.period, fields) if self.exists else iter(())
        self._failures = Failures()
        self.parts: list[JobPart] | None = None  # all of them, if the report's rows need them too
        self.failed_parts: dict[PartKey, JobPart] = {}
        self.failed_time: list[Point] = []  # each such part's tags and amounts in each slice
        self.worst_jobs = WorstJobs(reader, self._failures)

    def read(self, resting_watts: float | None) -> None:
        readers, plan = self._question.readers, self._plan
        if not self.exists:
            return
        failures = self._failures.read(readers.hosts, plan.period)
        parts = [part for part in self._unread if part.is_in_ledger]
        self.parts = parts if self._is_shared else None
        if failures.runs or failures.jobs:
            self.failed_parts = {part.key: part for part in parts if failures.of(part)}
        job_ids = set(self._candidates(parts))
        needed = [part for part in parts if part.id in job_ids or part.key in self.failed_parts]
        of_hosts = readers.boards.where({"host": {part.host for part in needed}})
        slices = PartSlices(of_hosts, plan.slices if needed else plan.slices[:1])
        for part in needed:
            has_failed = part.key in self.failed_parts
            for name, amounts in slices.of(part):
                if has_failed and self._fits_ledger(part):
                    tags = (*part.ledger_tags, (SLICE, name))
                    self.failed_time.append(Point("", tags, amounts.fields(), 0))
                if part.id in job_ids and self._fits(part, name):
                    causes = divide(amounts, has_failed, resting_watts)
                    self.worst_jobs.add(part, slice_start_ns(name), causes)

    def _candidates(self, parts: Sequence[JobPart]) -> Iterator[str]:
        """Yields the IDs of the jobs with the most of each kind of waste."""
        hung, waiting, idle, failed = wastes = [defaultdict[str, float](float) for _ in range(4)]
        ends = {self._plan.slices[index].name for index in (0, -1)}  # a project can change
        if self._question.filters_owners:
            parts = [part for part in parts if any(self._fits(part, name) for name in ends)]
        for part in parts:
            own = part.in_period or part.amounts
            hung_seconds, waited = own.cause_hung_seconds or 0, own.cause_waiting_seconds or 0
            idle_seconds = (own.idle or 0) - (own.cause_hung_idle_seconds or 0)
            if hung_seconds:
                hung[part.id] += hung_seconds
            if waited:
                waiting[part.id] += waited
            if idle_seconds:
                idle[part.id] += idle_seconds
            if part.key in self.failed_parts:
                failed[part.id] += (own.seconds or 0) - hung_seconds - waited - idle_seconds
        for seconds in wastes:
            yield from heapq.nlargest(CANDIDATES, seconds, key=seconds.__getitem__)

    def _fits_ledger(self, part: JobPart) -> bool:
        if not (readers := self._question.readers).filters_owners:
            return True
        tags = dict(part.ledger_tags)
        return all(tags.get(tag) in values for tag, values in readers.holders.filters.items())

    def _fits(self, part: JobPart, slice_name: str) -> bool:
        """Tells whether the report's filters select a part's time in one slice."""
        query = self._question.record
        if query.job not in (None, part.id, part.array_id, part.run_id):
            return False
        tags = dict(part.ledger_tags) | {SLICE: slice_name}
        tags |= {tag: value for tag, value in part.run_tags if tag in query.run_tags}
        fits_run = all(tags.get(tag) in values for tag, values in query.filters.items())
        return fits_run and self._fits_ledger(part) and self._question.derived.selects(tags)
