"""Divides a report into the hours, days, weeks or months that --every asks for."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple

from gpumon.accounting.amounts import Amounts
from gpumon.model.calendar import CalendarPeriod, Every, local_day
from gpumon.model.errors import UsageError
from gpumon.model.periods import HOUR, Period
from gpumon.model.points import Point
from gpumon.queries.slices import SLICE, slice_start_ns
from gpumon.queries.totals import Holders
from gpumon.queries.usage import UsageTable, usage_sum

MAX_PERIODS = 10_000  # more than the hours of a year


class PeriodUsage(NamedTuple):
    period: Period  # the part of an hour, day, week or month that is in the report
    table: UsageTable


def periods_of(asked: Period, every: Every | None) -> list[Period]:
    """Returns the periods of the rows. The first and the last end where `asked` does."""
    if every is None:
        return []
    cuts = list(islice(_later_starts(asked, every), MAX_PERIODS))
    if len(cuts) == MAX_PERIODS:
        raise UsageError(
            f"--every {every}: a report has at most {MAX_PERIODS:,} {every}s. Ask for a shorter"
            " period, or for longer steps."
        )
    return [Period(*ends) for ends in pairwise([asked.start_ns, *cuts, asked.end_ns])]


def period_tables(
    periods: Sequence[Period],
    holders: Holders,
    boards: Sequence[Point],
    table_of: Callable[[Holders, Sequence[Point]], UsageTable],
) -> list[PeriodUsage]:
    """Builds a table for each period that has data, from the holders and boards of its slices."""
    if not periods:
        return []
    starts, slice_index = [period.start_ns for period in periods], holders.tags.index(SLICE)

    @cache
    def period_of(name: str | None) -> Period:
        return periods[bisect_right(starts, slice_start_ns(name)) - 1]

    own_holders = defaultdict[Period, Holders](lambda: holders._replace(amounts={}))
    for key, amounts in holders.amounts.items():
        own_holders[period_of(key[slice_index])].amounts[key] = amounts
    own_boards = defaultdict(list)
    for board in boards:
        own_boards[period_of(board.tag(SLICE))].append(board)
    own_use = defaultdict[Period, dict[str | None, Amounts]](dict)
    for name, use in (holders.use_by_slice or {}).items():
        own_use[period_of(name)][name] = use
    return [
        PeriodUsage(
            period,
            table_of(
                own_holders[period]._replace(use_by_slice=own_use.get(period)), own_boards[period]
            ),
        )
        for period in sorted({*own_holders, *own_boards})
    ]


def with_sums_of(whole: UsageTable, periods: Sequence[PeriodUsage]) -> UsageTable:
    """Takes the totals from the periods, so that the rows add up to them in every case.

    In one period, holders' points can be missing that a scraper gets in the next.
    """
    sums = {}
    for name in ("all_held", "unheld", "unattributed", "total"):
        if rows := [row for each in periods if (row := getattr(each.table, name))]:
            sums[name] = usage_sum(rows, source=getattr(whole, name))
    return whole._replace(**sums)  # type: ignore[arg-type]


def _later_starts(asked: Period, every: Every) -> Iterator[int]:
    """Hours are those of the stored sums. They begin at half past in a zone such as India's."""
    if every == "hour":
        yield from range(asked.start_ns - asked.start_ns % HOUR + HOUR, asked.end_ns, HOUR)
        return
    current = CalendarPeriod.containing(every, local_day(asked.start_ns))
    while (end_ns := current.period.end_ns) < asked.end_ns:
        yield end_ns
        current = current.after()
