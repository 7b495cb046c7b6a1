"""Reads the file of --budgets."""

import re
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

from gpumon.accounting.budgets import Budget, BudgetUnit
from gpumon.config.periods import YEARS, parse_whole_period
from gpumon.config.sheets import FIRST_DAY_NAMES, LAST_DAY_NAMES, Column, Kind, Row, read_sheet
from gpumon.config.sheets.numbers import unit_in
from gpumon.model.calendar import Unit
from gpumon.model.currencies import is_currency, may_be_same
from gpumon.model.errors import UsageError

MAX_BUDGETS = 10_000
_COLUMNS = (
    Column("project", ("project name", "account", "namespace")),
    Column("user", ("user name", "login")),
    Column("gpu_hours", ("hours", "budget gpu hours", "budget hours"), Kind.NUMBER),
    Column("money", ("cost", "funds", "budget money"), Kind.NUMBER),
    Column("budget", ("amount", "limit"), Kind.NUMBER),
    Column("unit", ("units", "currency")),
    Column("from", FIRST_DAY_NAMES, Kind.DAY),
    Column("until", LAST_DAY_NAMES, Kind.DAY),
    Column("period", ("every", "per", "repeat", "repeats")),
)
_REPEATS: dict[str, Unit] = {
    "day": "day",
    "daily": "day",
    "week": "week",
    "weekly": "week",
    "month": "month",
    "monthly": "month",
    "quarter": "quarter",
    "quarterly": "quarter",
    "year": "year",
    "yearly": "year",
    "annual": "year",
    "annually": "year",
}
_ONCE = ("", "-", "once", "no", "never")


def read_budgets(path: Path, currency: str | None) -> list[Budget]:
    """`currency` is that of the costs. Raises UsageError."""
    rows = read_sheet(path, _COLUMNS)
    if len(rows) > MAX_BUDGETS:
        raise UsageError(f"{path} has over {MAX_BUDGETS:,} budgets. Remove those that have ended.")
    budgets, lines = [], dict[Budget, int]()
    for row in rows:
        amounts = list(_amounts(row))
        project, user = row.text("project") or None, row.text("user") or None
        if not (project or user):
            raise row.error("it names no project and no user. Name one, or remove the line.")
        if not amounts:
            raise row.error("it has no amount. Give one in the column gpu_hours or money.")
        for unit, amount, sign in amounts:
            currency = _common_currency(row, sign, currency)
            budgets.append(budget := Budget(project, user, unit, amount, *_period(row)))
            if (first := lines.setdefault(budget._replace(amount=0), row.line)) != row.line:
                raise row.error(
                    f"line {first} has a budget for the same name and period. Keep one line, with"
                    " the whole amount."
                )
    return budgets


def _amounts(row: Row) -> Iterator[tuple[BudgetUnit, float, str]]:
    """Yields the unit of each amount, the amount, and its currency if the file names one."""
    found: set[BudgetUnit] = set()
    for column in ("gpu_hours", "money", "budget"):
        if (amount := row.number(column)) is None:
            continue
        words = [row.unit(column), "" if column == "gpu_hours" else _unit_cell(row)]
        signs = [word for word in words if is_currency(word)]
        units: set[BudgetUnit] = {"money" if w in signs else "gpu_hours" for w in words if w}
        if column != "budget":
            units.add("money" if column == "money" else "gpu_hours")
        if len(units) != 1 or units <= found or not all(may_be_same(s, signs[0]) for s in signs):
            raise row.error(
                f"the unit of {row.cells[column]!r} is not clear. Put GPU-hours into a column"
                " named gpu_hours, and money in one currency into a column named money."
            )
        found |= units
        yield units.pop(), amount, signs[0] if signs else ""


def _unit_cell(row: Row) -> str:
    if (unit := unit_in(row.text("unit"))) is None:
        raise row.error(
            f"{row.text('unit')!r} is not a unit that gpumon knows. Write GPU-hours or a currency"
            " such as EUR, or leave the cell empty."
        )
    return unit


def _common_currency(row: Row, sign: str, currency: str | None) -> str | None:
    """Without --currency, the first amount with a currency says what the others must have."""
    if sign and currency and not may_be_same(sign, currency):
        raise row.error(
            f"this amount is in {sign}, but costs are in {currency}. gpumon converts no"
            " currencies: write all amounts in one."
        )
    return currency or sign or None


def _period(row: Row) -> tuple[date | None, date | None, Unit | None]:
    first, last, text = row.day("from"), row.last_day("until"), row.text("period")
    every = _REPEATS.get(word := re.sub(r"^(every|each|per|a|1) ", "", text.lower()))
    if not every and word not in _ONCE:
        if first or last:
            raise row.error(
                f"{text!r} does not say how the budget repeats. Write week, month, quarter or"
                " year, or leave the cell empty."
            )
        first, last = _named_days(row, text)
    if not (first or every):
        raise row.error(
            "it has no period. Give the first day in a column named from, or write week, month,"
            " quarter or year in a column named every. If it is a total, remove the line."
        )
    if first and last and last < first:
        raise row.error(f"it ends on {last}, before it begins on {first}. Check both dates.")
    if first and first.year not in YEARS:
        raise row.error(f"it begins in the year {first.year}. Check the date.")
    # People write a date such as 9999-12-31 for "no end".
    return first, last if last and last.year in YEARS else None, every


def _named_days(row: Row, text: str) -> tuple[date, date]:
    """Takes a text such as 2026-11 or 2026-Q4. Without a year, its meaning would change."""
    try:
        if re.search(r"\d{4}", text):
            named = parse_whole_period(text, time.time_ns())
            return named.first_day, named.after().first_day - timedelta(1)
    except UsageError:
        pass
    raise row.error(
        f"{text!r} is not a period. Write week, month, quarter or year for a budget that repeats,"
        " or one period such as 2026, 2026-Q4 or 2026-11."
    )
