"""The values of the Usage page, and its bill as a file."""

import contextvars
import threading
from collections.abc import Callable
from typing import Any

from flask import Response

from gpumon.queries.report import Report
from gpumon.views import csv_tables, demand_text
from gpumon.views.html.budgets import budgets_block
from gpumon.views.html.demand import demand_blocks
from gpumon.views.html.report import report_values
from gpumon.web import parameters
from gpumon.web.downloads import csv_file, workbook_file
from gpumon.web.errors import HttpError
from gpumon.web.query_service import QueryService

PARTS_SECONDS = 1.0  # the page is sent without the parts that take longer

Part = dict[str, Any]


def _budgets(queries: QueryService) -> Part:
    balances = queries.balances()
    return budgets_block(balances, parameters.row_limit()) if balances else {}


def _demand(queries: QueryService) -> Part:
    demand, _ = queries.recent_demand()
    return demand_blocks(demand) | {"scope": demand_text.scope_text(demand)}


# Each part is a query of its own. site.js asks again for those that the page lacks.
PARTS: dict[str, Callable[[QueryService], Part]] = {"budgets": _budgets, "demand": _demand}


def usage_values(queries: QueryService) -> tuple[dict[str, Any], int]:
    rows = parameters.row_limit()
    awaited = parameters.optional_choice("wait", PARTS)
    report, time_ns = queries.report(with_charts=True)
    values = report_values(report, None, rows, "The CSV file has all rows.")
    parts: dict[str, Part] = {} if queries.settings.budgets else {"budgets": {}}
    if awaited:
        parts[awaited] = _part(queries, awaited)
    values |= {"slow_parts": _quick_parts(queries) | parts, "as_of_ns": time_ns}
    return values | {"file_problems": queries.files.problems()}, time_ns


def usage_csv(queries: QueryService) -> Response:
    report = _bill(queries)
    return csv_file("gpu-use", report.period, csv_tables.report_csv(report), report.prices.currency)


def usage_workbook(queries: QueryService) -> Response:
    report = _bill(queries)
    return workbook_file("gpu-use", report.period, *csv_tables.report_table(report))


def _bill(queries: QueryService) -> Report:
    parameters.reject_unknown(*parameters.USAGE, "zone", "as_of")
    report, _ = queries.report(with_charts=False, with_causes=False)
    return report


def _quick_parts(queries: QueryService) -> dict[str, Part]:
    """Returns the parts that are ready in time. The others are still read, and are then cached."""
    parts: dict[str, Part] = {}

    def read() -> None:
        try:
            for name in PARTS:
                parts[name] = _part(queries, name)
        finally:
            queries.background_slot.release()

    if queries.background_slot.acquire(blocking=False):
        thread = threading.Thread(target=contextvars.copy_context().run, args=[read], daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the process has no thread left
            queries.background_slot.release()
        else:
            thread.join(PARTS_SECONDS)
    return dict(parts)


def _part(queries: QueryService, name: str) -> Part:
    """A part that fails shows its error in its own place."""
    try:
        return PARTS[name](queries)
    except HttpError as error:
        return {"error": f"{error.title}. {error}"}
    except Exception as error:
        queries.part_errors.note(queries, error)
        return {"error": "This part failed. The log of gpumon has the cause."}
