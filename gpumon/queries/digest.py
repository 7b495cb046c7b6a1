"""Gathers what the digest says: a report, and the period before it."""

import contextlib
from typing import NamedTuple

from gpumon.accounting.prices import Prices, prices_or_problem
from gpumon.accounting.projects import NO_PROJECTS, Projects
from gpumon.config.settings import Settings
from gpumon.model.calendar import CalendarPeriod
from gpumon.model.periods import HOUR_SECONDS, Period
from gpumon.queries.budgets import balances_or_problem
from gpumon.queries.daily_use import read_daily_use
from gpumon.queries.no_data import NothingRecorded
from gpumon.queries.report import Report, build_report
from gpumon.queries.selection import Selection
from gpumon.storage.reader import Reader

# If the recorded GPU time of a day differs by more, a change in use may be a change in the data.
MAX_RECORDED_DIFFERENCE = 0.1


class Totals(NamedTuple):
    """The held time of a period, its cost, and all GPU time that was recorded in it."""

    period: Period
    gpu_hours: float
    cost: float | None
    recorded_gpu_hours: float
    lacks_points: bool

    def is_comparable_with(self, other: "Totals") -> bool:
        less, more = sorted(each.recorded_gpu_hours / each.period.seconds for each in (self, other))
        is_sound = not (self.lacks_points or other.lacks_points)
        return is_sound and less > (1 - MAX_RECORDED_DIFFERENCE) * more


class Digest(NamedTuple):
    report: Report
    named: CalendarPeriod | None  # set if the report is of one week, month or the like
    now: Totals
    before: Totals


def period_before(period: Period, named: CalendarPeriod | None) -> Period:
    """A month that has only begun is compared with as much of the month before."""
    length_ns = period.end_ns - period.start_ns
    if not named:
        return Period(max(0, period.start_ns - length_ns), max(1, period.start_ns))
    start_ns, end_ns = named.before().period
    is_whole = period.end_ns >= named.period.end_ns
    return Period(
        max(0, start_ns), max(1, end_ns if is_whole else min(end_ns, start_ns + length_ns))
    )


def read_digest(
    reader: Reader,
    report: Report,
    period: Period,
    named: CalendarPeriod | None,
    prices: Prices,
    projects: Projects,
) -> Digest:
    """`period` is what the report was asked for."""
    earlier, selection = period_before(period, named), report.selection
    before = _read_totals(reader, earlier, prices, projects, selection)
    now = _totals_of(report, report.usage.total.gpu_hours)
    if str(selection):
        # A filtered report may lack the time of others, and only a report can filter by cause.
        recorded = _read_totals(reader, period, Prices(), projects, selection).recorded_gpu_hours
        now = _totals_of(report, recorded)
        with contextlib.suppress(NothingRecorded):
            filtered = build_report(
                reader, earlier, "user", prices, False, selection, projects=projects
            )
            before = _totals_of(filtered, before.recorded_gpu_hours)
    return Digest(report, named, now, before)


def _totals_of(report: Report, recorded_gpu_hours: float) -> Totals:
    held = report.usage.all_held
    return Totals(report.period, held.gpu_hours, held.cost, recorded_gpu_hours, report.lacks_points)


def _read_totals(
    reader: Reader, period: Period, prices: Prices, projects: Projects, selection: Selection
) -> Totals:
    """Reads only the totals, which is faster than a whole report."""
    daily = read_daily_use(reader, period, "user", prices, projects, selection)
    costs = [use.cost for use in daily.uses]
    return Totals(
        period,
        sum(use.gpu_hours for use in daily.uses),
        sum(filter(None, costs)) if prices.are_set and None not in costs else None,
        sum(daily.coverage.recorded.values()) / HOUR_SECONDS,
        daily.lacks_points,
    )


def read_weekly_digest(reader: Reader, settings: Settings, week: CalendarPeriod) -> Digest | None:
    """Returns None if nothing was recorded. A bad file of prices or budgets is named in it."""
    prices, period = prices_or_problem(settings), week.period
    try:
        report = build_report(reader, period, "user", prices)
    except NothingRecorded:
        return None
    report = report._replace(budgets=balances_or_problem(reader, settings, period))
    return read_digest(reader, report, period, week, prices, NO_PROJECTS)
