"""Reads what a report needs for its causes, and divides its holders' time among them.

The daemon books the causes to holders and to boards. Boards have far fewer series, so a report
reads the holders' causes only if it is filtered by owner, or divides owners by cause. The job
record is needed only for the jobs that failed, and to name the worst jobs.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from gpumon.accounting.amounts import Amounts, is_booked, total_of
from gpumon.accounting.cause_division import divide, unmeasured_idle_seconds
from gpumon.accounting.prices import Prices
from gpumon.model.cause_fields import CAUSE_FIELDS
from gpumon.model.causes import WASTES, Cause
from gpumon.model.events import EventKind
from gpumon.model.periods import HOUR_SECONDS, Period
from gpumon.model.points import Point
from gpumon.queries.causes import notes
from gpumon.queries.causes.record import CauseRecord
from gpumon.queries.causes.summary import Causes, cause_totals
from gpumon.queries.causes.table import cause_table
from gpumon.queries.every import period_tables
from gpumon.queries.grouping import BY_CAUSE
from gpumon.queries.question import Question
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.slices import SLICE
from gpumon.queries.totals import CAUSE, HAS_FAILED, Holders, Key, exceeds, key_of
from gpumon.queries.usage import Usage

_PRICE_TAGS = ("model", "uuid", SLICE)
_OUTAGES = (EventKind.GPU_LOST, EventKind.GPU_STALLED)
_IDLE_FIELDS = ("cause_idle_seconds", "cause_idle_joules")
_RESTING_FIELDS = (_IDLE_FIELDS, ("unheld", "unheld_joules"))


class CauseReading:
    """Call `read_record` first, then `with_failures_apart` and `divided`, and `summary` last."""

    def __init__(self, question: Question, plan: RollupPlan) -> None:
        self._question, self._period = question, plan.period
        self.reads_holders = question.filters_owners or (
            question.is_about_causes and question.grouping.is_by_owner
        )
        # If the holders have their own causes, the boards are needed only for the resting power.
        self.board_fields = _IDLE_FIELDS if self.reads_holders else tuple(CAUSE_FIELDS)
        self.record = CauseRecord(question, plan, self.reads_holders)
        self._resting_watts: float | None = None
        self._unmeasured_seconds = 0.0

    def read_record(self, boards: Sequence[Point]) -> None:
        self._resting_watts = _resting_watts(boards)
        self.record.read(self._resting_watts)

    def with_failures_apart(self, found: Holders) -> Holders:
        """Takes the ledger's holders. Moves the time of failed jobs to keys with HAS_FAILED."""
        if HAS_FAILED not in found.tags:
            return found
        groups = found.amounts
        for piece in self.record.failed_time:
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
            has_record=self.record.exists,
            has_resting_watts=self._resting_watts is not None,
            has_outage=bool(self._question.readers.boards.events(self._period, 1, _OUTAGES)),
        )
        return Causes(
            totals,
            [(period, cause_totals([table], table.total)) for period, table in tables],
            {c: self.record.worst_jobs.of(c, prices) if c in wanted else [] for c in WASTES},
            list(notes.cause_notes(facts)),
        )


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
