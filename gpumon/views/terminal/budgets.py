"""The budgets for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from gpumon.accounting.budgets import Balance, Balances
from gpumon.views import budget_text
from gpumon.views.terminal.cells import indented

_COLOURS = {"bad": "red", "warn": "yellow"}


def budgets_view(balances: Balances, max_rows: int, simulated_note: str | None = None) -> Group:
    lines: list[RenderableType] = [Text(budget_text.budgets_title(balances), "bold")]
    lines += [Text(simulated_note, "yellow")] if simulated_note else []
    for balance in balances.rows[:max_rows]:
        lines += _lines(balance, balances)
    lines += (Text(remark, "dim") for remark in budget_text.remarks(balances, max_rows))
    return Group(*lines)


def _lines(balance: Balance, balances: Balances) -> Iterator[RenderableType]:
    outlook = f"{budget_text.headline(balance)}."
    yield indented(Text(outlook, _COLOURS.get(budget_text.level(balance), "")))
    yield indented(Text(budget_text.use_sentence(balance, balances.prices)), 4)
    if rate := budget_text.rate_sentence(balance, balances.prices):
        yield indented(Text(rate), 4)
    yield indented(Text(f"Period: {budget_text.period_text(balance)}.", "dim"), 4)
    yield from (
        indented(Text(each, "yellow"), 4) for each in budget_text.cautions(balance, balances)
    )
