"""The routes of the pages. All pages are in one URL folder, so that their links can be relative."""

import time
from collections.abc import Callable
from datetime import tzinfo
from importlib import resources
from typing import Any
from zoneinfo import ZoneInfo

from flask import Blueprint, Response, request

from gpumon.model.periods import TimeForm, local_time, viewer_zone
from gpumon.queries.fleet import HostNow
from gpumon.views import csv_tables
from gpumon.views.html import fleet, health, host, jobs, report, run
from gpumon.views.html.links import Address
from gpumon.views.html.page import render_served
from gpumon.web import parameters
from gpumon.web.cache import Cache
from gpumon.web.errors import HttpError
from gpumon.web.query_service import FLEET_SECONDS, MAX_ROWS, OTHER_SECONDS, QueryService

RENDERED_SECONDS, MAX_RENDERED = 1.0, 20
DEFAULT_ROWS = 100

Values = tuple[dict[str, Any], int]  # a template's values, and the time at which they were read


def _fleet(queries: QueryService) -> Values:
    hosts, time_ns = queries.fleet()
    free_gib = parameters.number("free_gib", 0, 10_000)
    wanted = fleet.FleetFilter(parameters.text("model"), free_gib, bool(parameters.text("free")))
    return fleet.fleet_values(hosts, time_ns, wanted), time_ns


def _host(queries: QueryService) -> Values:
    history, time_ns = queries.host(parameters.required("name"))
    hosts, now_ns = queries.hosts()
    cards = (fleet.host_card(each, now_ns) for each in hosts if each.name == history.name)
    return host.host_values(history) | {"card": next(cards, None)}, time_ns


def _jobs(queries: QueryService) -> Values:
    (rows, count, period), time_ns = queries.jobs()
    return jobs.jobs_values(rows[: _row_limit()], count, period, queries.prices), time_ns


def _job(queries: QueryService) -> Values:
    names = [*parameters.texts("id"), *parameters.texts("other")] or [parameters.required("id")]
    jobs, time_ns = queries.named_jobs(names)
    return run.comparison_values(jobs) if jobs[1:] else run.served_job_values(*jobs), time_ns


def _usage(queries: QueryService) -> Values:
    usage, time_ns = queries.report()
    return report.report_values(usage, None, _row_limit(), "The CSV file has all rows."), time_ns


def _health(queries: QueryService) -> Values:
    hosts, time_ns = queries.fleet()
    return health.health_values(hosts, time_ns, queries.problem_events()), time_ns


def _board(queries: QueryService) -> Values:
    uuid = parameters.required("uuid")

    def has_board(each: HostNow) -> bool:
        return any(gpu.tags.get("uuid") == uuid for gpu in each.gpus)

    hosts, _ = queries.hosts()
    board, time_ns = queries.board_report(next(filter(has_board, hosts), None), uuid)
    return health.board_values(board, time_ns), time_ns


# For each path: the page's title when it shows an error, and the function that reads its values.
PAGES: dict[str, tuple[str, Callable[[QueryService], Values]]] = {
    "": ("Fleet", _fleet),
    "host": ("Host", _host),
    "jobs": ("Jobs", _jobs),
    "job": ("Job", _job),
    "usage": ("Usage", _usage),
    "health": ("Health", _health),
    "board": ("Board", _board),
}


def blueprint(queries: QueryService) -> Blueprint:
    routes, rendered = Blueprint("pages", __name__), Cache(RENDERED_SECONDS, MAX_RENDERED)

    def page(path: str) -> Response:
        key = (request.full_path, viewer_zone.get())
        return Response(*rendered.get(key, lambda: _render(queries, path)))

    for path in PAGES:
        routes.add_url_rule(f"/{path}", path or "fleet", page, defaults={"path": path})

    @routes.before_app_request
    def set_viewer_zone() -> None:
        viewer_zone.set(None if request.blueprint == "api" else _zone())

    @routes.get("/usage.csv")
    def usage_csv() -> Response:
        usage, _ = queries.report()
        name = f"gpu-use-{local_time(usage.period.start_ns, TimeForm.DATE)}.csv"
        headers = {"Content-Disposition": f"attachment; filename={name}"}
        return Response("".join(csv_tables.report_csv(usage)), 200, headers, "text/csv")

    @routes.get("/static/style.css")
    def shared_style() -> Response:
        text = (resources.files("gpumon.views.html") / "templates/style.css").read_bytes()
        return Response(text, mimetype="text/css")

    @routes.errorhandler(HttpError)
    def error_response(error: HttpError) -> Response:
        return Response(f"{error.title}. {error}\n", error.status, mimetype="text/plain")

    return routes


def _render(queries: QueryService, path: str) -> tuple[str, int]:
    """Returns the page's HTML and its HTTP status. An HttpError is shown within the page."""
    title, values_of = PAGES[path]
    try:
        (values, time_ns), error = values_of(queries), None
    except HttpError as raised:
        values, time_ns, error = {"title": title, "subtitle": ""}, time.time_ns(), raised
    refresh = FLEET_SECONDS if path in ("", "health") or error else OTHER_SECONDS
    # A final page cannot change, so the browser does not refresh it.
    is_final = bool(request.args.get("until")) or path == "usage" or values.get("is_final")
    if error:
        is_final = error.status in (400, 403)
    text = render_served(
        f"site/{path or 'fleet'}.html",
        **values,
        error=error,
        here=Address(path, tuple(item for item in request.args.items(multi=True) if item[1])),
        refresh=None if is_final else refresh,
        as_of=local_time(time_ns, TimeForm.CLOCK_SECOND_ZONE),
        zone=viewer_zone.get(),
        is_simulated=queries.settings.demo,
        shows_owners=queries.shows_owners,
    )
    return text, error.status if error else 200


def _row_limit() -> int:
    return max(1, round(parameters.number("rows", DEFAULT_ROWS, MAX_ROWS)))


def _zone() -> tzinfo | None:
    """Returns the viewer's time zone, which site.js puts in a cookie. None means this machine's."""
    try:
        return ZoneInfo((request.args.get("zone") or request.cookies.get("gpumon_zone", ""))[:64])
    except (KeyError, ValueError, OSError):
        return None
