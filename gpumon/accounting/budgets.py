"""A budget, its periods, and the day on which it runs out."""

import calendar
from collections.abc import Mapping
from datetime import date, timedelta
from enum import Enum
from typing import Literal, NamedTuple

from gpumon.accounting.prices import Prices
from gpumon.model.calendar import MONTHS_IN, CalendarPeriod, Unit, day_start_ns, local_day
from gpumon.model.periods import DAY

BudgetUnit = Literal["gpu_hours", "money"]
WARNING_PERCENT = 80
RATE_DAYS = 7  # whole weeks, so that a weekend weighs as much as it will in the future
MAX_FORECAST_DAYS = 3650
NO_PRICES = "A budget in money needs prices. Give --prices or --gpu_hour_price."
_ROUNDING = 1e-9  # of a sum, as a share of it


class Days(NamedTuple):
    """A budget's period. The last day is included, and None means that there is no end."""

    first: date
    last: date | None


class Budget(NamedTuple):
    """With both a project and a user, it is for that user's part of that project."""

    project: str | None
    user: str | None
    unit: BudgetUnit
    amount: float
    first_day: date | None  # only a repeating budget can lack it
    last_day: date | None = None
    every: Unit | None = None

    def period_on(self, day: date) -> Days:
        """Returns the period that has this day, or else the nearest one."""
        day = max(min(day, self.last_day or day), self.first_day or date.min)
        if self.every is None:
            assert self.first_day
            return Days(self.first_day, self.last_day)
        origin = self.first_day or CalendarPeriod.containing(self.every, day).first_day
        first, following = _repetition(origin, self.every, day)
        return Days(first, min(following - timedelta(1), self.last_day or date.max))


def _repetition(origin: date, every: Unit, day: date) -> tuple[date, date]:
    """Returns the first day of the repetition that has `day`, and that of the next one."""
    if every not in MONTHS_IN:
        length = 7 if every == "week" else 1
        first = day - timedelta((day - origin).days % length)
        return first, first + timedelta(length)
    step = MONTHS_IN[every]
    months = (12 * (day.year - origin.year) + day.month - origin.month) // step * step
    if _months_later(origin, months) > day:
        months -= step
    return _months_later(origin, months), _months_later(origin, months + step)


def _months_later(day: date, months: int) -> date:
    year, month = divmod(12 * day.year + day.month - 1 + months, 12)
    return date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))


class Outlook(Enum):
    """What becomes of a budget. Budgets are listed in this order."""

    RAN_OUT = "ran_out"
    RUNS_OUT = "runs_out"
    UNKNOWN = "unknown"  # what was used is not known
    NO_FORECAST = "no_forecast"  # the recent rate is not known
    LASTS = "lasts"
    ENDED = "ended"
    NOT_STARTED = "not_started"


class Balance(NamedTuple):
    """A budget at some time. The amounts are in the budget's unit, and None means unknown."""

    budget: Budget
    days: Days
    outlook: Outlook
    used: float | None
    per_day: float | None = None  # the recent rate
    runs_out_on: date | None = None  # in the past or in the future
    coverage_percent: float | None = None  # of its period so far
    recorded_from: date | None = None  # set if the data begins later than the period
    is_counted_twice: bool = False  # two daemons have booked the same GPU
    is_name_recorded: bool = True  # False if no one of this name has used a GPU lately
    similar_name: str | None = None

    @property
    def left(self) -> float | None:
        """It is negative once the budget is exceeded."""
        return None if self.used is None else self.budget.amount - self.used

    @property
    def used_percent(self) -> float | None:
        if self.used is None or not self.budget.amount:
            return None
        return 100 * self.used / self.budget.amount

    def has_reached(self, percent: int) -> bool:
        return _reaches(self.used or 0, self.budget.amount * percent / 100)


class Balances(NamedTuple):
    """The budgets of a file at one time, sorted by when they run out."""

    time_ns: int
    prices: Prices
    rows: list[Balance]
    ended_count: int = 0  # the budgets that are left out, because they ended earlier
    why_unknown: str | None = None  # why some of them have no amount
    is_beside_filters: bool = False  # they are shown in a report that has filters
    problem: str | None = None  # why there are no rows, if the file cannot be read


def balance_at(
    budget: Budget, time_ns: int, daily: Mapping[date, float | None], per_day: float | None
) -> Balance:
    """`daily` has the use on each day up to `time_ns`. It may lack the days without use."""
    today = local_day(time_ns - 1)
    days = budget.period_on(today)
    if today < days.first:
        return Balance(budget, days, Outlook.NOT_STARTED, 0)
    used, ran_out_on = 0.0, None
    for day in sorted(day for day in daily if days.first <= day <= (days.last or today)):
        if (amount := daily[day]) is None:
            outlook = Outlook.RAN_OUT if ran_out_on else Outlook.UNKNOWN
            return Balance(budget, days, outlook, None, per_day, ran_out_on)
        used += amount
        if not ran_out_on and _reaches(used, budget.amount):
            ran_out_on = day
    balance = Balance(budget, days, Outlook.LASTS, used, per_day, ran_out_on)
    if ran_out_on:
        return balance._replace(outlook=Outlook.RAN_OUT)
    if days.last and day_start_ns(days.last + timedelta(1)) <= time_ns:
        return balance._replace(outlook=Outlook.ENDED)
    if per_day is None:
        return balance._replace(outlook=Outlook.NO_FORECAST)
    if budget.amount - used < per_day * MAX_FORECAST_DAYS:
        day = local_day(time_ns + round((budget.amount - used) / per_day * DAY))
        if day <= (days.last or day):
            return balance._replace(outlook=Outlook.RUNS_OUT, runs_out_on=day)
    return balance


def urgency(balance: Balance) -> tuple[int, date, float]:
    """The key that sorts the budget that runs out first to the front."""
    order = list(Outlook).index(balance.outlook)
    return order, balance.runs_out_on or date.max, -(balance.used_percent or 0)


def _reaches(used: float, limit: float) -> bool:
    """A budget of 0 runs out with its first use."""
    return used > 0 and used >= limit * (1 - _ROUNDING)
