"""The budgets as a section of a report's page, and as a page of their own."""

from typing import Any

from gpumon.accounting.budgets import Balance, Balances
from gpumon.views import budget_text
from gpumon.views.html.page import render


def budgets_page(balances: Balances, simulated_note: str | None, max_rows: int) -> str:
    block = budgets_block(balances, max_rows)
    subtitle = "The one that runs out first comes first."
    values = {"subtitle": subtitle, "simulated_note": simulated_note, "budgets": block}
    return render("budgets.html", title="Budgets", **values)


def budgets_block(balances: Balances, max_rows: int) -> dict[str, Any]:
    """Returns the argument of the macro `budgets_section`."""
    return {
        "title": budget_text.budgets_title(balances),
        "problem": balances.problem,
        "rows": [_row(balance, balances) for balance in balances.rows[:max_rows]],
        "remarks": list(budget_text.remarks(balances, max_rows)),
    }


def _row(balance: Balance, balances: Balances) -> dict[str, Any]:
    prices = balances.prices
    return {
        "headline": budget_text.headline(balance),
        "level": budget_text.level(balance),
        "percent": None if balance.used_percent is None else min(100, balance.used_percent),
        "use": budget_text.use_sentence(balance, prices),
        "rate": budget_text.rate_sentence(balance, prices),
        "period": budget_text.period_text(balance),
        "cautions": list(budget_text.cautions(balance, balances)),
    }
