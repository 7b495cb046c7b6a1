"""gpumon report --demand."""

from collections.abc import Mapping
from typing import Any

from gpumon.cli.options import period_from, query_settings_from, selection_from
from gpumon.cli.output import print_text, print_view, write_text
from gpumon.commands.store import ask
from gpumon.config.periods import parse_period
from gpumon.model.errors import UsageError
from gpumon.queries.demand import DEFAULT_SINCE, read_demand

_NOT_FOR_DEMAND = ("by", "every", "rows", "notify", "causes")


def show_demand(options: Mapping[str, Any], as_json: bool, as_csv: bool, html: str | None) -> None:
    for name in filter(options.get, _NOT_FOR_DEMAND):
        raise UsageError(f"--demand is a report of its own, by model of GPU. Leave out --{name}.")
    settings, selection = query_settings_from(options), selection_from(options)
    period = period_from(options)
    if options["since"] is None and options["period"] is None:
        period = parse_period(DEFAULT_SINCE, None, period.end_ns)
    demand, note = ask(settings, period, lambda reader: read_demand(reader, period, selection))
    if html:
        from gpumon.views.html.demand import demand_page

        write_text(demand_page(demand, note), html)
    elif as_json:
        from gpumon.views.json_shapes import json_text
        from gpumon.views.json_shapes.demand import demand_shape

        print_text(json_text(demand_shape(demand, settings.demo)))
    elif as_csv:
        from gpumon.views.demand_csv import demand_csv

        print_text(demand_csv(demand))
    else:
        from gpumon.views.terminal.demand import demand_view

        print_view(demand_view(demand, note))
