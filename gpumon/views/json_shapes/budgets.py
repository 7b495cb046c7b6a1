"""The JSON of the budgets. Their CSV has the same keys."""

from datetime import date

from gpumon.accounting.budgets import Balance, Balances
from gpumon.model.periods import iso_time
from gpumon.views.budget_text import cautions
from gpumon.views.json_shapes.encoding import FORMAT_VERSION, Shape


def only_budgets_shape(balances: Balances, is_simulated: bool) -> Shape:
    return {
        "version": FORMAT_VERSION,
        "simulated": is_simulated,
        "until": iso_time(balances.time_ns),
        "budgets": budget_shapes(balances),
    }


def budget_shapes(balances: Balances) -> list[Shape]:
    return [_budget_shape(balance, balances) for balance in balances.rows]


def _budget_shape(balance: Balance, balances: Balances) -> Shape:
    budget = balance.budget
    return {
        "project": budget.project,
        "user": budget.user,
        "unit": budget.unit,
        "currency": balances.prices.currency if budget.unit == "money" else None,
        "amount": budget.amount,
        "first_day": _iso_day(balance.days.first),
        "last_day": _iso_day(balance.days.last),
        "every": budget.every,
        "used": balance.used,
        "left": balance.left,
        "used_percent": balance.used_percent,
        "recent_per_day": balance.per_day,
        "outlook": balance.outlook.value,
        "runs_out_on": _iso_day(balance.runs_out_on),
        "coverage_percent": balance.coverage_percent,
        "notes": list(cautions(balance, balances)),
    }


def _iso_day(day: date | None) -> str | None:
    return day.isoformat() if day else None
