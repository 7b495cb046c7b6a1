"""The words about budgets, which the terminal, the pages and the messages share."""

from collections.abc import Iterator

from gpumon.accounting.budgets import RATE_DAYS, WARNING_PERCENT, Balance, Balances, Budget, Outlook
from gpumon.accounting.prices import Prices
from gpumon.model.calendar import day_text, local_day
from gpumon.model.formats import UNKNOWN, amount, counted
from gpumon.model.points import printable

LOW_COVERAGE_PERCENT = 95


def budgets_title(balances: Balances, subject: str = "Budgets") -> str:
    return f"{subject} on {day_text(local_day(balances.time_ns - 1))}"


def budget_name(budget: Budget) -> str:
    """Returns a text such as "project vision", for the middle of a sentence."""
    names = (budget.user and f"user {budget.user}", budget.project and f"project {budget.project}")
    return printable(" in ".join(filter(None, names)))


def headline(balance: Balance) -> str:
    """Says what becomes of the budget, in a sentence that has no full stop."""
    return f"The budget of {budget_name(balance.budget)} {_outlook_text(balance)}"


def period_text(balance: Balance) -> str:
    first, last = balance.days
    text = f"{day_text(first)} to {day_text(last)}" if last else f"{day_text(first)}, with no end"
    every = balance.budget.every
    return f"{text}; it starts again each {every}" if every and not _is_last(balance) else text


def _is_last(balance: Balance) -> bool:
    """Tells whether no further period of the budget follows this one."""
    return balance.days.last == balance.budget.last_day


def amount_text(value: float | None, budget: Budget, prices: Prices) -> str:
    if value is None:
        return UNKNOWN
    if budget.unit == "money":
        return prices.money(value, budget.amount)
    return f"{amount(value, budget.amount)} GPU-hours"


def used_share(balance: Balance) -> str:
    """It says 80% and 100% only once they are reached."""
    if balance.used_percent is None:
        return UNKNOWN
    percent = round(balance.used_percent)
    is_early = percent in (WARNING_PERCENT, 100) and not balance.has_reached(percent)
    return f"{percent - is_early:,}%"


def left_text(balance: Balance, prices: Prices) -> str:
    if (left := balance.left) is None:
        return UNKNOWN
    text = amount_text(abs(left), balance.budget, prices)
    return f"{text} over" if left < 0 else f"{text} left"


def _outlook_text(balance: Balance) -> str:
    """Returns what follows the budget's name, such as "runs out on 3 May 2026"."""
    if day := balance.runs_out_on:
        return f"{'ran' if balance.outlook is Outlook.RAN_OUT else 'runs'} out on {day_text(day)}"
    if balance.outlook is Outlook.LASTS:
        if not balance.per_day:
            return f"was not used in the last {RATE_DAYS} days"
        return "lasts to its end" if balance.days.last else "lasts for over 10 years"
    return {
        Outlook.UNKNOWN: "cannot be checked",
        Outlook.NO_FORECAST: "has too little data for a forecast",
        Outlook.ENDED: "lasted to its end",
        Outlook.NOT_STARTED: "has not started",
    }[balance.outlook]


def level(balance: Balance) -> str:
    """Returns the name of a colour of the pages."""
    if balance.outlook is Outlook.RAN_OUT:
        return "bad"
    if balance.outlook in (Outlook.RUNS_OUT, Outlook.UNKNOWN):
        return "warn"
    return "good" if balance.outlook is Outlook.LASTS and balance.per_day else "info"


def use_sentence(balance: Balance, prices: Prices) -> str:
    budget = balance.budget
    whole = amount_text(budget.amount, budget, prices)
    if balance.used is None or balance.outlook is Outlook.NOT_STARTED:
        return f"The budget is {whole}."
    used = amount_text(balance.used, budget, prices).removesuffix(" GPU-hours")
    share = f" ({used_share(balance)})" if budget.amount else ""
    left = left_text(balance, prices).replace(" GPU-hours", "")
    return f"Used: {used} of {whole}{share}, {left}."


def rate_sentence(balance: Balance, prices: Prices) -> str | None:
    if not balance.per_day:
        return None
    return f"Recent use: {amount_text(balance.per_day, balance.budget, prices)} a day."


def cautions(balance: Balance, balances: Balances) -> Iterator[str]:
    """Yields each reason why the figures are missing, or may be too low."""
    if balance.used is None and balances.why_unknown:
        yield balances.why_unknown
    if not balance.is_name_recorded:
        similar = balance.similar_name
        advice = f"Did you mean {printable(similar)}?" if similar else "Check its spelling."
        yield f"No use was recorded under this name. {advice}"
    if balance.is_counted_twice:
        yield "Two daemons booked the same GPU, so the use may be too high."
    if balance.recorded_from:
        yield f"The data begins on {day_text(balance.recorded_from)}, so earlier use is missing."
    if (percent := balance.coverage_percent) is not None and percent < LOW_COVERAGE_PERCENT:
        since = "the time since then" if balance.recorded_from else "its period so far"
        yield f"Data covers {int(percent)}% of {since}, so more may have been used."


def remarks(balances: Balances, max_rows: int) -> Iterator[str]:
    if (more := len(balances.rows) - max_rows) > 0:
        yield f"There {'is' if more == 1 else 'are'} {more:,} more: --rows all shows every budget."
    if any(each.per_day for each in balances.rows):
        yield f"A forecast assumes that use goes on as in the last {RATE_DAYS} days."
    if balances.is_beside_filters and balances.rows:
        yield "A budget counts all use, whatever the report's filters are."
    if count := balances.ended_count:
        yield f"{counted(count, 'budget')} ended before this report's period."
    elif not (balances.rows or balances.problem):
        yield "The file has no budgets."
