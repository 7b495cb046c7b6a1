"""gpumon report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from gpumon.cli.help import PERIOD_OPTIONS, READ_OPTIONS, Command
from gpumon.cli.options import (
    FILES,
    completes,
    period_from,
    period_options,
    query_settings_from,
    selection_from,
    settings_from,
    settings_options,
)
from gpumon.cli.output import (
    html_option,
    print_csv,
    print_text,
    print_view,
    row_count,
    write_file,
    write_text,
)
from gpumon.config.settings import BILLING_OPTIONS
from gpumon.model.calendar import EVERY
from gpumon.model.errors import UsageError, log


@click.command(cls=Command)
@click.argument("log_file", required=False, metavar="[LOG]", shell_complete=FILES)
@period_options
@click.option(
    "--by",
    metavar="WHAT",
    multiple=True,
    shell_complete=completes("user", "project", "cause", "job", "gpu", "host", "group", "account"),
    help="user, project, cause, job, gpu, host, group, account, a tag; or A,B. Default: user.",
)
@click.option(
    "--demand", is_flag=True, help="Say whether more GPUs would help. Default period: 28 days."
)
@click.option(
    "--every",
    type=click.Choice(EVERY, case_sensitive=False),
    metavar="STEP",
    help="Rows for each hour, day, week or month.",
)
@click.option("--only_budgets", is_flag=True, help="Show the --budgets, and nothing else.")
@click.option("--rows", metavar="N", type=row_count, help="Most rows to show, or all. Default: 25.")
@click.option("--columns", metavar="LIST", help="Of a LOG, as for --query-gpu: all, or OLD=NEW.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "--xlsx", metavar="FILE", shell_complete=FILES, help="Write the CSV's rows for a spreadsheet."
)
@html_option
@click.option(
    "--notify",
    "digest_urls",
    metavar="URL",
    multiple=True,
    help="Send a digest to this Apprise URL. May be repeated.",
)
@settings_options(*BILLING_OPTIONS, "web_url", "demo", *READ_OPTIONS)
def command(
    log_file: str | None, as_json: bool, as_csv: bool, html: str | None, **options: Any
) -> None:
    """Say who used which GPUs over a period, or summarise the log file LOG."""
    if as_json + as_csv + (html is not None) > 1:
        raise UsageError("Give only one of --json, --csv and --html.")
    if xlsx := options["xlsx"]:
        _check_workbook(xlsx, bool(as_json or as_csv or html or log_file or options["demand"]))
    # Only the argument sends a digest. The environment may have the receivers of the alerts.
    if options["digest_urls"]:
        _check_digest(options, bool(as_json or as_csv or html or log_file))
        options["notify"] = " ".join(options["digest_urls"])
    else:
        del options["web_url"]  # only the digest has a link, so a wrong one stops nothing else
    if log_file is not None:
        for name in filter(options.get, ("demand", "only_budgets")):
            raise UsageError(f"--{name} reads the store, and not a LOG. Leave the LOG out.")
        if html or any(options[name] for name in (*PERIOD_OPTIONS, "by", "every")):
            raise UsageError(
                "A LOG is summarised whole, by GPU. Leave out --period, --since, --until, --by,"
                " --every, --html and the filters."
            )
        if (as_json or as_csv) and not Path(log_file).exists():
            raise UsageError(f"There is no log {log_file!r}. To save a report, write > FILE.")
        settings_from(options)
        _summarise_log(Path(log_file), options["columns"], as_json, as_csv)
        return
    if options["columns"]:
        raise UsageError("--columns describes a LOG. Name one.")
    if options["only_budgets"]:
        from gpumon.cli.budgets import show_budgets

        show_budgets(options, as_json, as_csv, html)
        return
    if options["demand"]:
        from gpumon.cli.demand import show_demand

        show_demand(options, as_json, as_csv, html)
        return

    from gpumon.accounting.prices import prices_of
    from gpumon.accounting.projects import read_projects
    from gpumon.commands.store import ask
    from gpumon.queries.budgets import read_balances
    from gpumon.queries.deduplication import POINTS_MISSING
    from gpumon.queries.report import Report, build_report
    from gpumon.storage.reader import Reader
    from gpumon.views.usage_cells import DEFAULT_ROWS

    settings = query_settings_from(options)
    by = ",".join(filter(None, options["by"])) or "user"
    rows = options["rows"] or DEFAULT_ROWS
    period = period_from(options)
    request = (period, by, prices_of(settings), bool(html), selection_from(options))
    every, projects = options["every"], read_projects(settings.projects)

    def read(reader: Reader) -> Report:
        is_whole = not (as_csv or xlsx)  # these have only the rows
        budgets = read_balances(reader, settings, period) if is_whole else None
        report = build_report(
            reader, *request, every=every, projects=projects, with_causes=is_whole
        )
        has_filters = bool(str(report.selection))
        return report._replace(budgets=budgets and budgets._replace(is_beside_filters=has_filters))

    if options["digest_urls"]:
        from gpumon.cli.digest import send_digest

        send_digest(settings, period, options["period"], read)
        return
    report, simulated_note = ask(settings, period, read)
    if not (as_json or as_csv or html or xlsx):
        from gpumon.views.terminal.report import report_view

        print_view(report_view(report, simulated_note, rows))
        return
    from gpumon.views import csv_tables, json_shapes, report_text

    if warning := report_text.double_count_warning(report):
        log.warning("%s", warning)
    if report.lacks_points:
        log.warning("%s", POINTS_MISSING)
    elif (as_csv or xlsx) and report.prices.are_set and report.usage.all_held.cost is None:
        log.warning("A cost is not known, so invoice_cents is empty. The plain report says why.")
    if html:
        from gpumon.views.html.report import report_page

        write_text(report_page(report, simulated_note, rows), html)
    elif as_json:
        print_text(json_shapes.json_text(json_shapes.report_shape(report, settings.demo)))
    elif xlsx:
        from gpumon.views.workbook import workbook

        write_file(workbook(*csv_tables.report_table(report)), xlsx)
    else:
        print_csv(csv_tables.report_csv(report), report.prices.currency)


def _check_digest(options: Mapping[str, Any], has_other_output: bool) -> None:
    if not all(map(str.strip, options["digest_urls"])):
        raise UsageError("--notify is empty. Give the URL of a receiver.")
    if has_other_output or any(map(options.get, ("xlsx", "every", "demand", "only_budgets"))):
        raise UsageError(
            "--notify sends a digest of its own form. Leave out --json, --csv, --html, --xlsx,"
            " --every, --demand, --only_budgets and a LOG."
        )


def _check_workbook(path: str, has_other_output: bool) -> None:
    if not path.lower().endswith(".xlsx"):
        raise UsageError(f"--xlsx would write to {path!r}. Give a name that ends in .xlsx.")
    if has_other_output:
        raise UsageError("With --xlsx, leave out --json, --csv, --html, --demand and a LOG.")


def _summarise_log(path: Path, columns: str | None, as_json: bool, as_csv: bool) -> None:
    from gpumon.logs.summary import summarise_log
    from gpumon.views import csv_tables, json_shapes
    from gpumon.views.terminal.log_summary import log_table

    summary = summarise_log(path, columns)
    if as_json:
        write_text(json_shapes.as_json(json_shapes.log_shape(summary)))
    elif as_csv:
        write_text(csv_tables.log_csv(summary))
    else:
        print_view(log_table(summary))
