"""Defines the arguments of `gpumon jobs`."""

import time
from typing import TYPE_CHECKING, Any

import click

from gpumon.cli.help import READ_OPTIONS, Command
from gpumon.cli.options import (
    period_from,
    period_options,
    query_settings_from,
    selection_from,
    settings_options,
)
from gpumon.cli.output import print_csv, print_text, row_count
from gpumon.config.settings import COST_OPTIONS
from gpumon.model.errors import UsageError

if TYPE_CHECKING:
    from gpumon.queries.jobs import JobList
    from gpumon.storage.reader import Reader

SORTS = ("start", "duration", "hours", "idle", "use", "energy", "cost")


@click.command(cls=Command)
@period_options
@click.option(
    "--sort",
    type=click.Choice(SORTS, case_sensitive=False),
    default="start",
    metavar="KEY",
    help=f"{', '.join(SORTS)}. The newest or the most first; by use, the least.",
)
@click.option(
    "--verdict",
    "verdicts",
    multiple=True,
    metavar="KIND",
    help="Only jobs with this finding or outcome, such as hang or failed.",
)
@click.option("--rows", metavar="N", type=row_count, default="25", help="Most rows, or all.")
@click.option("--json", "as_json", is_flag=True, help="Print all as JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print all as CSV.")
@settings_options(*COST_OPTIONS, "projects", "demo", *READ_OPTIONS)
def command(
    sort: str, verdicts: tuple[str, ...], rows: int, as_json: bool, as_csv: bool, **options: Any
) -> None:
    """List the jobs and runs of a period, those still running too.

    Who wasted the most this week? gpumon jobs --period "this week" --sort idle
    """
    from gpumon.accounting.prices import prices_of
    from gpumon.accounting.projects import read_projects
    from gpumon.commands.store import ask
    from gpumon.queries.jobs import list_jobs, parse_verdicts
    from gpumon.queries.no_data import why_empty
    from gpumon.views import csv_tables, json_shapes
    from gpumon.views.terminal.console import open_console
    from gpumon.views.terminal.jobs import jobs_view

    if as_json and as_csv:
        raise UsageError("Give only one of --json and --csv.")
    settings, period = query_settings_from(options), period_from(options)
    prices = prices_of(settings)
    request = (
        period,
        time.time_ns(),
        selection_from(options),
        prices,
        sort,
        parse_verdicts(verdicts),
        read_projects(settings.projects),
    )

    def jobs_and_hint(reader: "Reader") -> tuple["JobList", str | None]:
        listed = list_jobs(reader, *request)
        return listed, None if listed.jobs or reader.extent(period) else why_empty(reader, period)

    ((jobs, period), hint), simulated = ask(settings, period, jobs_and_hint)
    if as_json:
        print_text(
            json_shapes.json_text(
                json_shapes.jobs_shape(jobs, period, settings.demo, prices.currency)
            )
        )
        return
    if as_csv:
        print_csv(csv_tables.jobs_csv(jobs, period, prices.currency), prices.currency)
        return
    console = open_console()
    if simulated:
        console.print(simulated, style="yellow", highlight=False)
    console.print(jobs_view(jobs, period, rows, prices, console.width, hint))
