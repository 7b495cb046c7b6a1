"""Defines the arguments of `gpumon job`."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from gpumon.cli.help import READ_OPTIONS, Command
from gpumon.cli.options import FILES, query_settings_from, settings_options
from gpumon.cli.output import html_option, write_text
from gpumon.config.settings import COST_OPTIONS, Settings
from gpumon.model.errors import UsageError, log
from gpumon.model.periods import DAY, Period

if TYPE_CHECKING:
    from gpumon.jobs.summary import RunSummary


@click.command(cls=Command)
@click.argument(
    "names", nargs=-1, required=True, metavar="ID|NAME|last|LOG...", shell_complete=FILES
)
@click.option("--columns", metavar="LIST", help="Of a LOG, as for --query-gpu: all, or OLD=NEW.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@html_option
@settings_options(*COST_OPTIONS, "projects", "demo", *READ_OPTIONS)
def command(names: tuple[str, ...], as_json: bool, html: str | None, **options: Any) -> None:
    """Say what a job used on all its hosts, and what held it back. Several jobs are compared."""
    from gpumon.accounting.prices import prices_of
    from gpumon.logs.job import judge_log
    from gpumon.views import json_shapes
    from gpumon.views.html import run as page

    if as_json and html:
        raise UsageError("Give only one of --json and --html.")
    settings, is_one = query_settings_from(options), len(names) == 1
    prints_notes = is_one and not as_json and not html  # a log's warnings are among its notes
    # A job's output folder is often named after the job's ID, so a folder is not taken for a log.
    logs = {
        name: judge_log(name, options["columns"], prices_of(settings), warn=not prints_notes)
        for name in dict.fromkeys(names)
        if os.path.exists(name) and not os.path.isdir(name)
    }
    found = logs | _stored_jobs(settings, [name for name in names if name not in logs])
    jobs = [found[name] for name in names]
    if as_json:
        shape = json_shapes.run_shape(*jobs) if is_one else json_shapes.comparison_shape(jobs)
        write_text(json_shapes.as_json(shape))
    elif html:
        write_text(page.run_page(*jobs) if is_one else page.comparison_page(jobs), html)
    else:
        _print(jobs)


def _stored_jobs(settings: Settings, names: Sequence[str]) -> dict[str, "RunSummary"]:
    from gpumon.accounting.prices import prices_of
    from gpumon.accounting.projects import read_projects
    from gpumon.commands.store import ask
    from gpumon.queries.job import read_job

    if not names:
        return {}
    prices, projects, now_ns = prices_of(settings), read_projects(settings.projects), time.time_ns()
    jobs, simulated = ask(
        settings,
        Period(now_ns - DAY, now_ns),
        lambda reader: {name: read_job(reader, name, now_ns, prices, projects) for name in names},
        names,
    )
    if simulated:
        log.warning("%s", simulated)
    return jobs


def _print(jobs: Sequence["RunSummary"]) -> None:
    from gpumon.views.comparison import compare
    from gpumon.views.terminal.comparison import comparison_view
    from gpumon.views.terminal.console import open_console
    from gpumon.views.terminal.run import run_text

    console = open_console()
    console.print(comparison_view(compare(jobs), console.width) if jobs[1:] else run_text(*jobs))
