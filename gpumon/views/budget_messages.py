"""The messages about budgets: at 80%, at 100%, and when a budget cannot be checked."""

from collections.abc import Iterator
from datetime import timedelta

from gpumon.accounting.budgets import WARNING_PERCENT, Balance, Balances, Outlook
from gpumon.alerts.messages import Level, Message
from gpumon.alerts.notices import Notice
from gpumon.config.locks import fingerprint
from gpumon.model.calendar import day_start_ns, day_text
from gpumon.model.periods import DAY
from gpumon.views.budget_text import (
    budget_name,
    cautions,
    headline,
    period_text,
    rate_sentence,
    use_sentence,
    used_share,
)

FOREVER_NS = 2**63 - 1
# A budget whose end is put off soon after it has ended must not repeat its messages.
MEMORY_DAYS = 90
_OPEN = (Outlook.RUNS_OUT, Outlook.LASTS, Outlook.NO_FORECAST)
_NO_STOP = "gpumon stops no job."


def budget_notices(balances: Balances, link: str | None) -> Iterator[Notice]:
    """Yields what holds now. A key changes with the budget's period and with its amount."""
    if balances.problem:
        yield _problem_notice(balances.problem, balances.time_ns)
    for balance in balances.rows:
        if balance.outlook is Outlook.UNKNOWN and balances.why_unknown:
            yield _problem_notice(balances.why_unknown, balances.time_ns)
        is_used_up = balance.outlook is Outlook.RAN_OUT
        if is_used_up or (balance.has_reached(WARNING_PERCENT) and balance.outlook in _OPEN):
            message = _message(balance, balances, link)
            yield _notice(balance, WARNING_PERCENT, None if is_used_up else message)
            if is_used_up:
                yield _notice(balance, 100, message)


def _problem_notice(problem: str, now_ns: int) -> Notice:
    """The same problem gives another message only after it has been gone for a day."""
    text = f"gpumon cannot check the budgets, or some of them. {problem}"
    message = Message("Budgets are not checked", "", text, text, "warning")
    return Notice(f"problem {fingerprint(problem)}", now_ns + DAY, message)


def _notice(balance: Balance, percent: int, message: Message | None) -> Notice:
    budget, (first, last) = balance.budget, balance.days
    parts = (budget.project, budget.user, budget.unit, budget.amount, budget.every, first)
    until_ns = day_start_ns(last + timedelta(MEMORY_DAYS)) if last else FOREVER_NS
    return Notice(f"budget {fingerprint(*parts)} {percent}", until_ns, message)


def _message(balance: Balance, balances: Balances, link: str | None) -> Message:
    name, prices = budget_name(balance.budget), balances.prices
    level: Level
    if balance.outlook is Outlook.RAN_OUT:
        topic, level = "Budget used up", "failure"
        first = f"{headline(balance)}."
    else:
        topic, level = f"Budget {WARNING_PERCENT}% used", "warning"
        first = f"The budget of {name} is {used_share(balance)} used."
        if balance.runs_out_on:
            first += f" At the recent rate, it runs out on {day_text(balance.runs_out_on)}."
        elif balance.outlook is Outlook.LASTS and balance.days.last:
            first += " At the recent rate, it lasts to its end."
    lines = [
        first,
        use_sentence(balance, prices),
        rate_sentence(balance, prices),
        f"Period: {period_text(balance)}.",
        *cautions(balance, balances),
        _NO_STOP,
    ]
    text = "\n".join(filter(None, lines))
    return Message(topic, name, first, text, level, link, balance.budget.user)
