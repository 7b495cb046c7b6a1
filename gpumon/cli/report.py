"""gpumon report."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpumon.cli.options import (
    CONTEXT,
    PERIOD_OPTIONS,
    READ_OPTIONS,
    period_from,
    period_options,
    print_text,
    selection_from,
    settings_from,
    settings_options,
)
from gpumon.config.settings import PRICE_OPTIONS
from gpumon.model.errors import Failure, UsageError, log

if TYPE_CHECKING:
    from rich.console import RenderableType


STDOUT = "-"


def _rows(text: str) -> int:
    if text.lower() == "all":
        return sys.maxsize
    if not text.isdecimal() or not int(text):
        raise click.BadParameter("give a number from 1, or all.")
    return int(text)


@click.command(context_settings=CONTEXT)
@click.argument("log_file", required=False, metavar="[LOG]")
@period_options
@click.option(
    "--by", metavar="WHAT", help="user, job, gpu, host, group, account or any tag. Default: user."
)
@click.option("--rows", metavar="N", type=_rows, help="Most rows of a table, or all. Default: 25.")
@click.option("--columns", metavar="LIST", help="Of a LOG with no header, as for --query-gpu.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "--html",
    is_flag=False,
    flag_value=STDOUT,
    metavar="[FILE]",
    help="Write a page with charts to FILE, or print it.",
)
@settings_options(*PRICE_OPTIONS, "demo", *READ_OPTIONS)
def command(
    log_file: str | None, as_json: bool, as_csv: bool, html: str | None, **options: Any
) -> None:
    """Say who used which GPUs over a period, or summarise the log file LOG."""
    if as_json + as_csv + (html is not None) > 1:
        raise UsageError("Give only one of --json, --csv and --html.")
    if html not in (None, STDOUT) and not str(html).lower().endswith((".html", ".htm")):
        raise UsageError(f"--html would write to {html!r}. Give a name that ends in .html.")
    if log_file is not None:
        if html or any(options[name] for name in (*PERIOD_OPTIONS, "by")):
            raise UsageError(
                "A LOG is summarised whole, by GPU. Leave out --since, --until, --by, --html and"
                " the filters."
            )
        if (as_json or as_csv) and not Path(log_file).exists():
            raise UsageError(f"There is no log {log_file!r}. To save a report, write > FILE.")
        settings_from(options)
        _summarise(Path(log_file), options["columns"], as_json, as_csv)
        return
    if options["columns"]:
        raise UsageError("--columns describes a LOG. Name one.")

    from gpumon.agent.report import report_for
    from gpumon.views import csv_tables, json_shapes
    from gpumon.views.terminal import report as words

    settings = settings_from(options)
    by, rows = options["by"] or "user", options["rows"] or words.MOST_ROWS
    request = (period_from(options), by, selection_from(options))
    report, simulated = report_for(settings, *request, with_charts=bool(html))
    if not (as_json or as_csv or html):
        _print(words.report_view(report, simulated, rows))
        return
    if warning := words.double_count_warning(report):
        log.warning("%s", warning)
    if html:
        from gpumon.views.html.report import report_page

        _write(report_page(report, simulated, rows), html)
    elif as_json:
        print_text(json_shapes.json_text(json_shapes.report_shape(report, settings.demo)))
    else:
        print_text(csv_tables.report_csv(report))


def _summarise(path: Path, columns: str | None, as_json: bool, as_csv: bool) -> None:
    from gpumon.logs.summary import summarise_log
    from gpumon.views import csv_tables, json_shapes
    from gpumon.views.terminal.log_summary import log_table

    summary = summarise_log(path, columns)
    if as_json:
        _write(json_shapes.as_json(json_shapes.log_shape(summary)))
    elif as_csv:
        _write(csv_tables.log_csv(summary))
    else:
        _print(log_table(summary))


def _print(view: "RenderableType") -> None:
    from gpumon.views.terminal.console import open_console

    open_console().print(view)


def _write(text: str, where: str = STDOUT) -> None:
    data = (text.removesuffix("\n") + "\n").encode()
    if where == STDOUT:
        click.echo(data, nl=False)
        return
    try:
        Path(where).write_bytes(data)
    except OSError as error:
        raise Failure(f"Cannot write {where}: {error.strerror}. Name another file.") from None
    log.info("Wrote %s", where)
