"""Divides the ledger's holders by what only the job record knows: their jobs and the runs' tags.

Each of the daemon's parts is a piece of the ledger's entries with the same tags. So the totals are
the parts, and a remainder for the time that has no record: the ledger minus the parts.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.accounting.amounts import Amounts
from gpumon.jobs.identity import PROGRAM, RUN
from gpumon.jobs.parts import FIRST
from gpumon.model.catalogue import JOB_PART
from gpumon.model.points import Point
from gpumon.queries.grouping import Grouping
from gpumon.queries.job_part import JobPart
from gpumon.queries.job_rows import into_jobs, job_command
from gpumon.queries.part_slices import PartSlices
from gpumon.queries.parts import PartKey, read_parts
from gpumon.queries.question import Question, RecordQuery
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.slices import SLICE
from gpumon.queries.totals import (
    HAS_FAILED,
    JOB_ID,
    JOB_NUMBER,
    Holders,
    Key,
    exceeds,
    held_amounts,
    read_holders,
    tagged_job,
    users_use,
)
from gpumon.storage.reader import Reduce

MAX_PARTS_READ_WHOLE = 3000

Named = dict[str, str | None]  # the values of some tags, by name


class _Job(NamedTuple):
    names: Named  # the values that name its row
    is_selected: bool


def read_job_holders(
    plan: RollupPlan,
    question: Question,
    by: Sequence[str],
    boards: Sequence[Point],
    failed: Mapping[PartKey, JobPart] = {},
    parts: list[JobPart] | None = None,
) -> Holders:
    """Returns the holders' totals by the tags in `by`. `boards` must have been read before.

    If the period's `parts` have been read too, it empties that list.
    """
    readers, grouping, query = question.readers, question.grouping, question.record
    only_runs = _reads_only_tagged_runs(question, plan)
    record = readers.boards.where({"part_has_tags": ["1"]} if only_runs else {})
    # The parts are asked for first, so that they are decoded while the server reads the rest.
    recorded = read_parts(record, plan.period) if parts is None else ()
    use = users_use(plan, readers.holders)
    slices = PartSlices(readers.boards if failed else record, plan.slices)
    parts = parts or [part for part in recorded if part.is_in_ledger]
    users: defaultdict[Key, Amounts] = defaultdict(Amounts)
    use_by_slice: defaultdict[str | None, Amounts] = defaultdict(Amounts)
    for each in use:
        users[each.tag("user"), each.tag(SLICE)].add(each.fields)
        use_by_slice[each.tag(SLICE)].add(each.fields)
    if only_runs:
        parts = [part for part in parts if _has_tags_that_count(part, question)]
        parts = [*({p.key: p for p in parts} | dict(failed)).values()]
        hosts = {board.tag("host") or "" for board in boards}
    else:
        hosts = _hosts_with_remainder(parts, boards)
    remainder = _Remainder(plan, question, by, boards, hosts)
    totals = _Totals(query, by, None if query.is_filter else use_by_slice)
    for part, job in _with_jobs(parts, query, grouping):
        tags: Named = dict(part.ledger_tags)
        if not _fits(tags, readers.holders.filters):
            continue
        user = tags.get("user")
        tags |= {tag: value for tag, value in part.run_tags if tag in query.run_tags} | job.names
        if failed and part.key in failed:
            tags[HAS_FAILED] = "1"
        for name, amounts in slices.of(part):
            _cap_peak(amounts, users[user, name].peak_bytes)
            remainder.subtract(part, name, job, amounts)
            if job.is_selected or part.run_id == query.job:
                totals.add(tags | {SLICE: name}, amounts, is_recorded=True)
    for tags, amounts in remainder.take():
        lacks_use = only_runs and amounts.use_known is None and amounts.peak_bytes is None
        totals.add(tags, amounts, is_recorded=False, lacks_use=lacks_use)
    return totals.holders._replace(has_time_without_record=bool(hosts) and not only_runs)


def _reads_only_tagged_runs(question: Question, plan: RollupPlan) -> bool:
    """With many jobs, that is much faster. But what is left beside such a run has no utilization.

    So it is not done for a report that an earlier release could have made.
    """
    if question.grouping.is_by_job or question.record.job is not None:
        return False
    begun = question.readers.boards.where({"part_snapshot": [FIRST]})
    counts = begun.parts(JOB_PART, {"parts": Reduce("count", "part_id")}, plan.period, [])
    if sum(each.fields.get("parts", 0) for each in counts) <= MAX_PARTS_READ_WHOLE:
        return False
    return question.derived.has_project or question.derived.rule.has_only_new_data


def _has_tags_that_count(part: JobPart, question: Question) -> bool:
    names = {name for name, _ in part.run_tags if name in question.record.run_tags}
    rule = question.derived.rule
    if question.derived.has_project and rule.scheduler_project(dict(part.owner)):
        names.discard(rule.tag)
    return bool(names)


class _Remainder:
    """The ledger of some hosts, minus their parts."""

    def __init__(
        self,
        plan: RollupPlan,
        question: Question,
        by: Sequence[str],
        boards: Sequence[Point],
        hosts: Collection[str],
    ) -> None:
        query, reader = question.record, question.readers.holders
        # A remainder on a GPU that reports no power has unknown energy, so it is kept apart.
        uuid = ["uuid"] if any("joules" not in board.fields for board in boards) else []
        job_tags = [] if query.job is None else [JOB_ID, "user"]
        self._by = list(dict.fromkeys([*by, *query.filters, *uuid, *job_tags]))
        if any(board.tag("host") not in hosts for board in boards):
            reader = reader.where({"host": hosts})
        self._hosts = hosts
        readers = question.readers._replace(holders=reader)
        self._ledger = read_holders(plan, readers, self._by) if hosts else {}
        self._recorded: defaultdict[Key, Amounts] = defaultdict(Amounts)
        self._jobs: dict[Key, _Job] = {}  # by the ID and the user that the ledger has
        self._no_job = _Job({}, query.job is None)

    def subtract(self, part: JobPart, slice_name: str, job: _Job, amounts: Amounts) -> None:
        if not self._ledger:
            return
        tags: Named = dict(part.ledger_tags)
        tags[JOB_ID], tags[SLICE] = tagged_job(tags), slice_name
        if part.kind not in (RUN, PROGRAM):  # the ledger's tags do not name these
            self._jobs.setdefault((tags[JOB_ID], tags.get("user")), job)
        if part.host in self._hosts:
            self._recorded[tuple(map(tags.get, self._by))].include(amounts)

    def take(self) -> Iterator[tuple[Named, Amounts]]:
        """Yields what is left of the selected jobs. A job that also has parts keeps one name."""
        while self._ledger:
            key, amounts = self._ledger.popitem()
            tags = dict(zip(self._by, key, strict=True))
            job = self._jobs.get((tags.get(JOB_ID), tags.get("user")), self._no_job)
            if job.is_selected and (rest := _difference(amounts, self._recorded.get(key))):
                yield tags | job.names, rest


class _Totals:
    def __init__(
        self, query: RecordQuery, by: Sequence[str], use: Mapping[str | None, Amounts] | None
    ) -> None:
        self._filters, self._by = query.filters, by
        self._lacking_energy: set[Key] = set()
        self._lacking_use: set[Key] = set()
        self.holders = Holders(by, {}, self._lacking_energy, use, lacking_use=self._lacking_use)

    def add(
        self, tags: Named, amounts: Amounts, is_recorded: bool, lacks_use: bool = False
    ) -> None:
        """Takes `amounts` over, so the caller must not use them afterwards."""
        if not _fits(tags, self._filters):
            return
        key = tuple(map(tags.get, self._by))
        if is_recorded and amounts.joules is None:
            self._lacking_energy.add(key)
        if lacks_use:
            self._lacking_use.add(key)
        if (total := self.holders.amounts.setdefault(key, amounts)) is not amounts:
            total.include(amounts)


def _fits(tags: Named, filters: Mapping[str, Collection[str]]) -> bool:
    return not filters or all(tags.get(tag) in values for tag, values in filters.items())


def _hosts_with_remainder(parts: Sequence[JobPart], boards: Sequence[Point]) -> set[str]:
    """Returns the hosts whose boards were held for longer than their parts say."""
    held: defaultdict[str, float] = defaultdict(float)
    for board in boards:
        held[board.tag("host") or ""] += held_amounts(board).seconds or 0
    recorded: defaultdict[str, float] = defaultdict(float)
    for part in parts:
        recorded[part.host] += (part.in_period and part.in_period.seconds) or 0
    return {host for host, seconds in held.items() if exceeds(seconds, recorded[host])}


def _with_jobs(
    parts: list[JobPart], query: RecordQuery, grouping: Grouping
) -> Iterator[tuple[JobPart, _Job]]:
    """Yields each part with its job. It empties `parts`, so that many jobs need less memory."""
    if not (grouping.is_by_job or query.job is not None):
        any_job = _Job({}, True)
        while parts:
            yield parts.pop(), any_job
        return
    last_name, number = None, 0
    for own in into_jobs(parts.pop() for _ in range(len(parts))):
        if len(own) > 1:
            own.sort(key=lambda part: -(part.amounts.peak_bytes or 0))
        job_id = next((part.array_id for part in own if part.array_id), own[0].id)
        # The jobs of one ID come in a row, the oldest first.
        name = own[0].id
        last_name, number = name, number + 1 if name == last_name else 1
        names: Named = {
            JOB_ID: job_id,
            JOB_NUMBER: None if number == 1 else f"{own[0].id} {number}",
        }
        if grouping.shows_main_command:
            names["command"] = job_command(own)
        job = _Job(names, query.job in (None, job_id, own[0].id))
        for part in own:
            yield part, job


def _cap_peak(amounts: Amounts, users_peak_bytes: int | None) -> None:
    """A part's own peak may be from before the slice."""
    if amounts.peak_bytes and users_peak_bytes is not None:
        amounts.peak_bytes = min(amounts.peak_bytes, users_peak_bytes)


def _difference(ledger: Amounts, recorded: Amounts | None) -> Amounts | None:
    """The jobs' utilization and peaks do not add up to their holder's, so the rest has none."""
    if recorded is None:
        return ledger
    if not exceeds(ledger.seconds or 0, recorded.seconds or 0):
        return None
    rest = ledger.minus(recorded)
    rest.utilized = rest.use_known = rest.peak_bytes = None
    return Amounts(**{name: max(0, value) for name, value in rest.fields().items()})
