"""Reads what a report needs for its causes, and divides its holders' time among them.

The daemon books the causes to holders and to boards. Boards have far fewer series, so a report
reads the holders' causes only if it is filtered by owner, or divides owners by cause. The job
record is needed only for the jobs that failed, and to name the worst jobs.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from gpumon.accounting.amounts import Amounts, is_booked, total_of
from gpumon.accounting.cause_division import divide, unmeasured_idle_seconds
from gpumon.accounting.prices import Prices
from gpumon.model.cause_fields import CAUSE_FIELDS
from gpumon.model.causes import WASTES, Cause
from gpumon.model.events import EventKind
from gpumon.model.periods import HOUR_SECONDS, Period
from gpumon.model.points import Point
from gpumon.queries.causes import notes
from gpumon.queries.causes.failures import Failures
from gpumon.queries.causes.part_search import Named, parts_with_waste
from gpumon.queries.causes.summary import Causes, cause_totals
from gpumon.queries.causes.table import cause_table
from gpumon.queries.causes.worst_jobs import WorstJobs
from gpumon.queries.every import period_tables
from gpumon.queries.grouping import BY_CAUSE
from gpumon.queries.job_part import JobPart, parse_run_tags
from gpumon.queries.part_slices import PartSlices
from gpumon.queries.parts import PartKey
from gpumon.queries.question import Question
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.run_tags import has_record
from gpumon.queries.slices import SLICE, slice_start_ns
from gpumon.queries.totals import CAUSE, HAS_FAILED, Holders, Key, exceeds, key_of
from gpumon.queries.usage import Usage

_PRICE_TAGS = ("model", "uuid", SLICE)
_OUTAGES = (EventKind.GPU_LOST, EventKind.GPU_STALLED)
_RESTING_FIELDS = (("cause_idle_seconds", "cause_idle_joules"), ("unheld", "unheld_joules"))


class CauseReading:
    """The constructor reads the job record. The other methods only work on what they are given."""

    def __init__(
        self, question: Question, plan: RollupPlan, prices: Prices, boards: Sequence[Point]
    ) -> None:
        self._question, self._plan = question, plan
        self.reads_holders = question.filters_owners or (
            question.is_about_causes and question.grouping.is_by_owner
        )
        self.failed_parts: dict[PartKey, JobPart] = {}
        self._failed: list[Point] = []  # each such part's tags and amounts in each slice
        self._resting_watts = _resting_watts(boards)
        self._unmeasured_seconds = 0.0
        self._failures = Failures()
        self._worst_jobs = WorstJobs(prices, self._failures)
        self._has_outage = bool(question.readers.boards.events(plan.period, 1, _OUTAGES))
        self._has_record = has_record(question.readers.boards)
        if self._has_record and boards:
            self._read_record({board.tag("host") or "" for board in boards})

    def with_failures_apart(self, found: Holders) -> Holders:
        """Takes the ledger's holders. Moves the time of failed jobs to keys with HAS_FAILED."""
        if HAS_FAILED not in found.tags:
            return found
        groups = found.amounts
        for piece in self._failed:
            if (own := groups.pop(key := key_of(piece, found.tags), None)) is None:
                continue
            moved = Amounts().add(piece.fields)
            if exceeds(own.seconds or 0, moved.seconds or 0):
                groups[key] = own.minus(moved)
            else:
                moved = own
            failed = piece._replace(tags=(*piece.tags, (HAS_FAILED, "1")))
            groups.setdefault(key_of(failed, found.tags), Amounts()).include(moved)
        return found

    def divided(self, found: Holders, boards: Sequence[Point]) -> Holders:
        """Returns new holders, whose last tag is CAUSE. `boards` are those of the slices.

        If the report is not about causes, they keep only the tags on which a price depends.
        """
        kept = [t for t in found.tags if self._question.is_about_causes or t in _PRICE_TAGS]
        kept = [tag for tag in kept if tag != HAS_FAILED]
        if not self.reads_holders:
            found = self.with_failures_apart(_with_causes_of_boards(found, kept, boards))
        indices, failed = [*map(found.tags.index, kept)], found.tags.index(HAS_FAILED)
        slice_index = found.tags.index(SLICE)
        pieces: defaultdict[Key, Amounts] = defaultdict(Amounts)
        use: defaultdict[str | None, Amounts] = defaultdict(Amounts)
        lacking_energy = set()
        for key, held in found.amounts.items():
            self._unmeasured_seconds += unmeasured_idle_seconds(held) if held.joules else 0
            use[key[slice_index]].include(held)
            names = tuple(key[index] for index in indices)
            for cause, amounts in divide(held, bool(key[failed]), self._resting_watts).items():
                pieces[(*names, cause.value)].include(amounts)
                if self._question.is_about_causes and key in found.lacking_energy:
                    lacking_energy.add((*names, cause.value))
        return Holders([*kept, CAUSE], dict(pieces), lacking_energy, found.use_by_slice or use)

    def summary(
        self, divided: Holders, boards: Sequence[Point], prices: Prices, periods: Sequence[Period]
    ) -> Causes:
        wanted = self._question.causes
        table_of = partial(cause_table, BY_CAUSE, prices=prices, wanted=wanted)
        whole, tables = table_of(divided, boards), period_tables(periods, divided, boards, table_of)
        totals = cause_totals([table for _, table in tables] or [whole], whole.total)
        facts = notes.Facts(
            totals,
            whole.total.gpu_hours,
            unjudged_hours=whole.held.get((Cause.NOT_KNOWN.value,), Usage(0)).gpu_hours,
            unmeasured_hours=self._unmeasured_seconds / HOUR_SECONDS,
            has_record=self._has_record,
            has_resting_watts=self._resting_watts is not None,
            has_outage=self._has_outage,
        )
        return Causes(
            totals,
            [(period, cause_totals([table], table.total)) for period, table in tables],
            {c: self._worst_jobs.of(c, prices.are_set) if c in wanted else [] for c in WASTES},
            list(notes.cause_notes(facts)),
        )

    def _read_record(self, hosts: Collection[str]) -> None:
        readers, plan = self._question.readers, self._plan
        failures = self._failures.read(readers.hosts, plan.period)
        found = parts_with_waste(
            readers.boards, plan.period, hosts, failures, self._filtered_names(), self._fits
        )
        parts = [part for part in found if part.is_in_ledger]
        own_hosts = readers.boards.where({"host": {part.host for part in parts}})
        slices = PartSlices(own_hosts, plan.slices if parts else plan.slices[:1])
        for part in parts:
            has_failed = failures.of(part) is not None
            if has_failed:
                self.failed_parts[part.host, part.number or 0] = part
            names = _stored_names(part)
            for name, amounts in slices.of(part):
                if has_failed and self._fits_ledger(names):
                    tags = (*part.ledger_tags, (SLICE, name))
                    self._failed.append(Point("", tags, amounts.fields(), 0))
                if self._fits(names | {SLICE: name}):
                    causes = divide(amounts, has_failed, self._resting_watts)
                    self._worst_jobs.add(part, slice_start_ns(name), causes)

    def _filtered_names(self) -> list[str]:
        """Returns the tags and fields of a snapshot that `_fits` looks at."""
        readers, _, query = self._question[:3]
        owner_filters = readers.holders.filters.items() - readers.boards.filters.items()
        names = [*dict(owner_filters), *query.filters, *self._question.derived.source_tags([])]
        names += ["job_run_tags"] if names and query.run_tags else []
        names += ["job_array_id", "run_id"] if query.job else []
        return [name for name in names if name != SLICE]

    def _fits_ledger(self, names: Named) -> bool:
        readers = self._question.readers
        return all(
            names.get(tag) in values
            for tag, values in readers.holders.filters.items()
            if tag not in readers.boards.filters
        )

    def _fits(self, names: Named) -> bool:
        """Tells whether the report's filters select a snapshot with these tags and fields."""
        if not self._question.filters_owners:
            return True
        query = self._question.record
        if query.job not in (None, *map(names.get, ("job_id", "job_array_id", "run_id"))):
            return False
        of_run = dict(names.get("run_tags") or parse_run_tags(names.get("job_run_tags")))
        tags = {SLICE: self._plan.slices[-1].name, **names}
        tags |= {tag: of_run[tag] for tag in query.run_tags if tag in of_run}
        fits_run = all(tags.get(tag) in values for tag, values in query.filters.items())
        return fits_run and self._fits_ledger(names) and self._question.derived.selects(tags)


def _stored_names(part: JobPart) -> dict[str, Any]:
    ids = {"job_id": part.id, "job_array_id": part.array_id, "run_id": part.run_id}
    return dict(part.ledger_tags) | ids | {"run_tags": part.run_tags}


def _with_causes_of_boards(found: Holders, by: Sequence[str], boards: Sequence[Point]) -> Holders:
    """Groups holders by tags that boards have too, and gives them the causes of those boards."""
    indices, tags = [*map(found.tags.index, by)], [*by, HAS_FAILED]
    groups: defaultdict[Key, Amounts] = defaultdict(Amounts)
    for key, held in found.amounts.items():
        own = groups[(*(key[index] for index in indices), None)]
        own.include(Amounts(held.seconds, held.idle, held.joules))
    for board in boards:
        if (key := key_of(board, tags)) in groups:
            groups[key].add({name: board.fields.get(name) for name in CAUSE_FIELDS})
    return Holders(tags, dict(groups))


def _resting_watts(boards: Sequence[Point]) -> float | None:
    """Returns the mean power of the boards while they were held but idle, or else unheld."""
    for seconds, joules in _RESTING_FIELDS:
        known = (board.fields for board in boards if joules in board.fields)
        total = total_of(Amounts(each.get(seconds), joules=each[joules]) for each in known)
        if is_booked(total.seconds):
            return (total.joules or 0) / (total.seconds or 1)
    return None
