"""The budgets as CSV, with a row for each."""

from collections.abc import Iterator

from gpumon.accounting.budgets import Balances
from gpumon.model.periods import iso_time
from gpumon.views.csv_tables import csv_lines
from gpumon.views.json_shapes import FORMAT_VERSION
from gpumon.views.json_shapes.budgets import budget_shapes

_COLUMNS = (
    *("project", "user", "unit", "currency", "amount", "first_day", "last_day", "every", "used"),
    *("left", "used_percent", "recent_per_day", "outlook", "runs_out_on", "coverage_percent"),
    *("notes", "until", "format_version"),
)


def budgets_csv(balances: Balances) -> Iterator[str]:
    common = {"until": iso_time(balances.time_ns), "format_version": FORMAT_VERSION}
    shapes = budget_shapes(balances)
    return csv_lines(_COLUMNS, (row | common | {"notes": " ".join(row["notes"])} for row in shapes))
