"""Sets each budget against what the bill says."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta

from gpumon.accounting.budget_file import read_budgets
from gpumon.accounting.budgets import (
    NO_PRICES,
    RATE_DAYS,
    Balance,
    Balances,
    Budget,
    Outlook,
    balance_at,
    urgency,
)
from gpumon.accounting.prices import Prices, prices_of, prices_or_problem
from gpumon.accounting.projects import Projects, read_projects
from gpumon.config.parsing import closest
from gpumon.config.settings import Settings
from gpumon.model.calendar import day_start_ns, local_day
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, HOUR, Period
from gpumon.queries.daily_use import DailyUse, DayOfUse, read_daily_use
from gpumon.storage.reader import Reader

MIN_RATE_NS = DAY  # the use of a few hours says little about whole days
MAX_SUGGESTIONS = 50  # a search for a similar name is slow

Names = tuple[str | None, str | None]  # a project and a user


def read_balances(reader: Reader, settings: Settings, period: Period) -> Balances | None:
    """Returns the budgets at the end of the period, without those that ended before its start.

    Returns None if no file is set, or if owners are hidden. Raises UsageError for a bad file.
    """
    if not settings.budgets or reader.hides("user"):
        return None
    settings.refuse_mistakes("projects")
    prices = prices_of(settings)
    budgets = read_budgets(settings.budgets, prices.currency)
    return balances_of(reader, budgets, period, prices, read_projects(settings.projects))


def balances_or_problem(reader: Reader, settings: Settings, period: Period) -> Balances | None:
    """Works like `read_balances`, but puts a file's mistake into the result."""
    try:
        return read_balances(reader, settings, period)
    except UsageError as error:
        return Balances(period.end_ns, prices_or_problem(settings), [], problem=str(error))


def balances_of(
    reader: Reader, budgets: Sequence[Budget], period: Period, prices: Prices, projects: Projects
) -> Balances:
    time_ns, shown = period.end_ns, _not_ended(budgets, period)
    balances = Balances(time_ns, prices, [], len(budgets) - len(shown))
    if not shown:
        return balances
    by = "project,user" if any(each.project for each in shown) else "user"
    read = period_to_read(shown, period)
    daily = read_daily_use(reader, read, by, prices, projects, exact_days=_edges(shown, time_ns))
    bill = _Bill(daily, time_ns)
    rows = [bill.balance(each) for each in shown]
    why_unknown = daily.why_cost_unknown or (None if prices.are_set else NO_PRICES)
    if not prices.are_set:  # without prices, even no use has no known cost
        rows = [_unknown_if_money(each) for each in rows]
    return balances._replace(rows=sorted(rows, key=urgency), why_unknown=why_unknown)


def period_to_read(budgets: Sequence[Budget], period: Period) -> Period:
    """Returns the time whose use the balances at the end of the period depend on."""
    today = local_day(period.end_ns - 1)
    starts = [each.period_on(today).first for each in _not_ended(budgets, period)]
    start = min([today - timedelta(RATE_DAYS), *starts])
    return Period(max(0, day_start_ns(start)), period.end_ns)


def _edges(budgets: Sequence[Budget], time_ns: int) -> set[date]:
    """Returns the days at whose start a budget's period or the time of the rate begins or ends."""
    periods = [each.period_on(local_day(time_ns - 1)) for each in budgets]
    ends = (last + timedelta(1) for _, last in periods if last)
    return {local_day(time_ns) - timedelta(RATE_DAYS), *ends, *(first for first, _ in periods)}


def _not_ended(budgets: Sequence[Budget], period: Period) -> list[Budget]:
    first_day = local_day(period.start_ns)
    return [each for each in budgets if first_day <= (each.last_day or first_day)]


class _Bill:
    """The daily use, arranged so that each budget finds its own at once."""

    def __init__(self, daily: DailyUse, time_ns: int) -> None:
        self.daily, self._time_ns, self._today = daily, time_ns, local_day(time_ns - 1)
        self._uses: defaultdict[Names, list[DayOfUse]] = defaultdict(list)
        for use in daily.uses:
            project, user = (None, *use.names)[-2:]
            for names in {(project, user), (project, None), (None, user)}:
                self._uses[names].append(use)
        self._projects, self._users = (
            _Spellings({name for names in self._uses if (name := names[index])}) for index in (0, 1)
        )

    def balance(self, budget: Budget) -> Balance:
        amounts = self._daily_amounts(budget)
        balance = balance_at(budget, self._time_ns, amounts, self._per_day(budget, amounts))
        if balance.outlook is Outlook.NOT_STARTED:
            return balance
        if self.daily.lacks_points:
            return Balance(budget, balance.days, Outlook.UNKNOWN, None)
        coverage, first, last = self.daily.coverage, balance.days.first, balance.days.last
        last, start_ns = min(self._today, last or self._today), coverage.start_ns
        is_late = start_ns is not None and start_ns > day_start_ns(first) + HOUR
        balance = balance._replace(
            coverage_percent=0.0 if start_ns is None else coverage.percent(first, last),
            recorded_from=local_day(start_ns) if start_ns and is_late else None,
            is_counted_twice=any(first <= day <= last for day in coverage.counted_twice),
        )
        for name, known in ((budget.project, self._projects), (budget.user, self._users)):
            if name and not known.matching(name):
                return balance._replace(is_name_recorded=False, similar_name=known.similar(name))
        return balance

    def _daily_amounts(self, budget: Budget) -> dict[date, float | None]:
        amounts: dict[date, float | None] = {}
        for project in self._projects.matching(budget.project):
            for user in self._users.matching(budget.user):
                for use in self._uses.get((project, user), ()):
                    amount = use.cost if budget.unit == "money" else use.gpu_hours
                    known = amounts.get(use.day, 0)
                    amounts[use.day] = None if amount is None or known is None else known + amount
        return amounts

    def _per_day(self, budget: Budget, amounts: dict[date, float | None]) -> float | None:
        """The rate is that of the last whole days and of today, as far as the budget has run.

        An earlier period of a repeating budget counts, so that a month's first day has a rate.
        """
        if self.daily.coverage.start_ns is None:
            return None
        last_whole = local_day(self._time_ns) - timedelta(RATE_DAYS)
        first = max(last_whole, budget.first_day or last_whole)
        length_ns = self._time_ns - max(day_start_ns(first), self.daily.coverage.start_ns)
        recent = [amount for day, amount in amounts.items() if day >= first]
        is_recorded = self.daily.coverage.percent(first, self._today)
        if length_ns < MIN_RATE_NS or None in recent or not is_recorded:
            return None
        return sum(filter(None, recent)) * DAY / length_ns


class _Spellings:
    """The recorded names of projects or of users. A spreadsheet may change a name's letter case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_lower: defaultdict[str, list[str]] = defaultdict(list)
        self._suggestion_count = 0
        for name in sorted(names):
            self._by_lower[name.lower()].append(name)

    def matching(self, name: str | None) -> Collection[str | None]:
        """An exact match wins, because the bill has a row for each spelling."""
        if name is None:
            return [None]
        found = self._by_lower.get(name.lower(), [])
        return [name] if name in found else found

    def similar(self, name: str) -> str | None:
        self._suggestion_count += 1
        found = self._suggestion_count <= MAX_SUGGESTIONS and closest(name, self._by_lower)
        return self._by_lower[found][0] if found else None


def _unknown_if_money(balance: Balance) -> Balance:
    if balance.budget.unit != "money" or balance.outlook is Outlook.NOT_STARTED:
        return balance
    return balance._replace(outlook=Outlook.UNKNOWN, used=None, per_day=None)
