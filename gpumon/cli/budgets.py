"""gpumon report --only_budgets."""

from collections.abc import Mapping
from typing import Any

from gpumon.cli.options import period_from, query_settings_from
from gpumon.cli.output import print_csv, print_text, print_view, write_text
from gpumon.commands.store import ask
from gpumon.model.errors import UsageError
from gpumon.queries.budgets import read_balances
from gpumon.views.usage_cells import DEFAULT_ROWS

# The name of each option that does not fit, by the name of its value.
_NOT_FOR_BUDGETS = {
    **{name: name for name in ("by", "every", "demand", "xlsx", "job", "where")},
    "users": "user",
    "only_gpus": "gpus",
    "only_host": "hostname",
}


def show_budgets(options: Mapping[str, Any], as_json: bool, as_csv: bool, html: str | None) -> None:
    for name in filter(options.get, _NOT_FOR_BUDGETS):
        raise UsageError(
            f"--only_budgets shows every budget, and no more. Leave out --{_NOT_FOR_BUDGETS[name]}."
        )
    settings, period = query_settings_from(options), period_from(options)
    balances, note = ask(settings, period, lambda reader: read_balances(reader, settings, period))
    if not balances:
        raise UsageError("There are no budgets. Give --budgets FILE, or GPUMON_BUDGETS.")
    rows = options["rows"] or DEFAULT_ROWS
    if html:
        from gpumon.views.html.budgets import budgets_page

        write_text(budgets_page(balances, note, rows), html)
    elif as_json:
        from gpumon.views.json_shapes import json_text
        from gpumon.views.json_shapes.budgets import only_budgets_shape

        print_text(json_text(only_budgets_shape(balances, settings.demo)))
    elif as_csv:
        from gpumon.views.budget_csv import budgets_csv

        print_csv(budgets_csv(balances), balances.prices.currency)
    else:
        from gpumon.views.terminal.budgets import budgets_view

        print_view(budgets_view(balances, rows, note))
