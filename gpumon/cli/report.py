"""gpumon report."""

import contextlib
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpumon.cli.options import CONTEXT, STORE_OPTIONS, settings_from, settings_options
from gpumon.config.settings import Settings
from gpumon.model.errors import Failure, UsageError, log

if TYPE_CHECKING:
    from rich.console import RenderableType

    from gpumon.model.periods import Period
    from gpumon.queries.report import Report

STDOUT = "-"
_DEMO = "These GPUs are SIMULATED."
_MADE_UP = "SIMULATED just now, as no demo was recorded in this period (gpumon --demo does)."


@click.command(context_settings=CONTEXT)
@click.argument("log_file", required=False, metavar="[LOG]")
@click.option("--since", metavar="WHEN", help="Like 7d, yesterday or 2026-05-01. Default: 24h.")
@click.option(
    "--until", metavar="WHEN", help="The same forms. A date is its midnight. Default: now."
)
@click.option(
    "--by",
    type=click.Choice(["user", "job", "gpu", "host"], case_sensitive=False),
    help="Default: user.",
)
@click.option("--hostname", "only_host", metavar="NAME", help="Only this host. Default: all.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "--html",
    is_flag=False,
    flag_value=STDOUT,
    metavar="[FILE]",
    help="Write a page with charts to FILE, or print it.",
)
@settings_options(
    "price", "gpu_hour_price", "demo", *(name for name in STORE_OPTIONS if name != "hostname")
)
def command(
    log_file: str | None, as_json: bool, as_csv: bool, html: str | None, **options: Any
) -> None:
    """Say who used which GPUs over a period, or summarise the log file LOG."""
    if as_json + as_csv + (html is not None) > 1:
        raise UsageError("Give only one of --json, --csv and --html.")
    if html not in (None, STDOUT) and not str(html).lower().endswith((".html", ".htm")):
        raise UsageError(f"--html would write to {html!r}. Give a name that ends in .html.")
    if log_file is not None:
        if html or any(options[name] for name in ("since", "until", "by", "only_host")):
            raise UsageError(
                "A LOG is summarised whole, by GPU. Leave out --since, --until, --by, --hostname"
                " and --html."
            )
        if (as_json or as_csv) and not Path(log_file).exists():
            raise UsageError(f"There is no log {log_file!r}. To save a report, write > FILE.")
        settings_from(options)
        _summarise(Path(log_file), as_json, as_csv)
        return

    from gpumon.config.periods import parse_period
    from gpumon.views.html.report import report_html
    from gpumon.views.json_shapes import report_csv, report_json
    from gpumon.views.terminal import report as words

    settings = settings_from(options)
    period = parse_period(options["since"], options["until"], time.time_ns())
    report, simulated = _build(settings, period, options, with_charts=bool(html))
    if not (as_json or as_csv or html):
        _print(words.report_view(report, simulated))
        return
    if warning := words.double_count_warning(report):
        log.warning("%s", warning)
    if html:
        _write(report_html(report, simulated), html)
    else:
        _write(report_json(report, settings.demo) if as_json else report_csv(report))


def _build(
    settings: Settings, period: "Period", options: dict[str, Any], with_charts: bool
) -> tuple["Report", str | None]:
    """With the words that mark it as simulated."""
    from gpumon.accounting.prices import Prices
    from gpumon.queries.report import NothingRecorded, build_report
    from gpumon.storage.choice import open_reader

    prices = Prices(settings.price, settings.gpu_hour_price)
    request = (period, options["by"] or "user", prices, with_charts)
    try:
        with contextlib.closing(open_reader(settings, options["only_host"])) as reader:
            return build_report(reader, *request), _DEMO if settings.demo else None
    except NothingRecorded:
        if not settings.demo or options["only_host"]:
            raise
    from gpumon.agent.simulation import simulated_reader

    with simulated_reader(settings.labels, period) as simulation:
        return build_report(simulation, *request), _MADE_UP


def _summarise(path: Path, as_json: bool, as_csv: bool) -> None:
    from gpumon.logs.summary import summarise_log
    from gpumon.views.terminal.log_summary import log_csv, log_json, log_table

    summary = summarise_log(path)
    if as_json or as_csv:
        _write(json.dumps(log_json(summary), indent=2) if as_json else log_csv(summary))
    else:
        _print(log_table(summary))


def _print(view: "RenderableType") -> None:
    from rich.console import Console

    Console().print(view)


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
