"""What the bill says for each day, without the rest of a report. One read serves all budgets.

It reads the holders and prices them as a report does, but only a few fields of the boards.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

from gpumon.accounting.amounts import Amounts, is_booked
from gpumon.accounting.prices import Prices
from gpumon.accounting.projects import Projects
from gpumon.model.calendar import day_start_ns, local_day
from gpumon.model.catalogue import GPU, GPU_TAGS
from gpumon.model.periods import HOUR, HOUR_SECONDS, Period
from gpumon.model.points import Point
from gpumon.queries import deduplication
from gpumon.queries.attempts import answer_in_slices
from gpumon.queries.daily_coverage import DailyCoverage, read_daily_coverage
from gpumon.queries.deduplication import POINTS_MISSING
from gpumon.queries.job_holders import read_job_holders
from gpumon.queries.question import Question
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import Selection
from gpumon.queries.slices import SLICE, slice_start_ns
from gpumon.queries.totals import BOARD_TOTALS, Holders, Key, read_billed_amounts
from gpumon.queries.usage import holder_tags
from gpumon.storage.reader import Reader


class DayOfUse(NamedTuple):
    """Some of one row's use on one day."""

    names: Key  # a value for each grouping
    day: date
    gpu_hours: float
    cost: float | None


class DailyUse(NamedTuple):
    uses: list[DayOfUse]
    coverage: DailyCoverage
    lacks_points: bool  # the store has dropped ledger points, so the amounts are too low
    why_cost_unknown: str | None


def read_daily_use(
    reader: Reader,
    period: Period,
    by: str,
    prices: Prices,
    projects: Projects,
    selection: Selection | None = None,
    exact_days: Collection[date] = (),
) -> DailyUse:
    """`by` must name owners, such as "user".

    Where midnight is not a whole hour of UTC, as in India, only the `exact_days` begin at midnight.
    The others begin at the next whole hour, so that they can be read from the hourly sums.
    """
    prices = prices.within(period)
    cuts = [*_day_starts(period, exact_days), *prices.change_times(period)]
    answer = partial(_daily_use, prices=prices)
    return answer_in_slices(reader, period, by, selection or Selection(), projects, cuts, answer)


def _day_starts(period: Period, exact_days: Collection[date]) -> Iterator[int]:
    day = local_day(period.start_ns)
    while (time_ns := day_start_ns(day := day + timedelta(1))) < period.end_ns:
        yield time_ns if day in exact_days else time_ns + -time_ns % HOUR


def _daily_use(question: Question, plan: RollupPlan, prices: Prices) -> DailyUse:
    doubtful_seconds = deduplication.replace_thinned_hours(plan, question.readers.hosts)
    boards = _read_boards(question, plan, prices)
    holders = _read_holders(question, plan, boards, prices)
    uses = list(_priced(question, holders, prices))
    coverage = read_daily_coverage(question.readers, plan, boards)
    if deduplication.lacks_too_much(doubtful_seconds, boards):
        return DailyUse([use._replace(cost=None) for use in uses], coverage, True, POINTS_MISSING)
    is_unknown = prices.are_set and any(use.cost is None for use in uses)
    why = prices.why_unknown(board.tag("model") for board in boards) if is_unknown else None
    return DailyUse(uses, coverage, False, why)


def _read_boards(question: Question, plan: RollupPlan, prices: Prices) -> Sequence[Point]:
    """Reads only the fields that decide how the holders are read, since each field adds time."""
    names = ["seconds", *["joules"] * prices.charges_energy]
    names += ["unheld", "unattributed"] if question.needs_record else []
    wanted = {name: BOARD_TOTALS[name] for name in names}
    boards = plan.reduce(question.readers.boards, GPU, wanted, ["host", *GPU_TAGS])
    booked = [board for board in boards if is_booked(board.fields.get("seconds"))]
    for board in () if prices.charges_energy else booked:
        board.fields["joules"] = 0  # it has no price, so GPUs that lack it need no rows apart
    return booked


def _read_holders(
    question: Question, plan: RollupPlan, boards: Sequence[Point], prices: Prices
) -> Holders:
    tags = [*holder_tags(question.grouping, boards, prices, filters_owners=False), SLICE]
    sources = question.derived.source_tags(tags)
    if question.needs_record:
        found = read_job_holders(plan, question, sources, boards, failed={})
    else:
        amounts = read_billed_amounts(
            plan, question.readers.holders, sources, prices.charges_energy
        )
        found = Holders(sources, amounts)
    return question.derived.regroup(found, tags)


def _priced(question: Question, holders: Holders, prices: Prices) -> Iterator[DayOfUse]:
    named = [(dict(zip(holders.tags, key, strict=True)), a) for key, a in holders.amounts.items()]
    # If only some of a holder's energy is known, a bill prices that part. The days do the same.
    with_energy: defaultdict[Key, bool] = defaultdict(bool)
    for tags, amounts in named:
        with_energy[_without_slice(tags)] |= amounts.joules is not None
    for tags, amounts in named:
        if with_energy[_without_slice(tags)]:
            amounts.include(Amounts(joules=0))
        time_ns = slice_start_ns(tags[SLICE])
        cost = prices.cost_at([(time_ns, tags.get("model"), amounts)])
        hours = (amounts.seconds or 0) / HOUR_SECONDS
        yield DayOfUse(question.grouping.key(tags), local_day(time_ns), hours, cost)


def _without_slice(tags: dict[str, str | None]) -> Key:
    return tuple(value for name, value in tags.items() if name != SLICE)
