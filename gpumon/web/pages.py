"""The routes of the pages. They all lie in one folder, so that their links can be relative."""

import time
from collections.abc import Callable
from datetime import tzinfo
from importlib import resources
from typing import Any
from zoneinfo import ZoneInfo

from flask import Blueprint, Response, request

from gpumon.model.periods import local_time, viewer_zone
from gpumon.queries.fleet import HostNow
from gpumon.views import csv_tables
from gpumon.views.html import fleet, health, host, jobs, report, run
from gpumon.views.html.links import Address
from gpumon.views.html.page import render_served
from gpumon.web import parameters
from gpumon.web.cache import Cache
from gpumon.web.errors import HttpError, bad_request
from gpumon.web.query_service import FLEET_SECONDS, MAX_ROWS, OTHER_SECONDS, QueryService

RENDERED_SECONDS, MAX_RENDERED = 1.0, 20
DEFAULT_ROWS = 100

Values = tuple[dict[str, Any], int]  # for a template, and the time at which they held


def _fleet(questions: QueryService) -> Values:
    hosts, time_ns = questions.fleet()
    free_gib = parameters.number("free_gib", 0, 10_000)
    wanted = fleet.FleetFilter(parameters.text("model"), free_gib, bool(parameters.text("free")))
    return fleet.fleet_values(hosts, time_ns, wanted), time_ns


def _host(questions: QueryService) -> Values:
    past, time_ns = questions.host(parameters.required("name"))
    return host.host_values(past), time_ns


def _jobs(questions: QueryService) -> Values:
    (rows, count, period), time_ns = questions.jobs()
    return jobs.jobs_values(rows[: _rows()], count, period, questions.prices.are_set), time_ns


def _job(questions: QueryService) -> Values:
    names = [*parameters.texts("id"), *parameters.texts("other")] or [parameters.required("id")]
    if names[2:]:
        raise bad_request("Choose two jobs to compare.")
    first, time_ns = questions.job(names[0])
    if names[1:]:
        return run.comparison_values(first, questions.job(names[1])[0]), time_ns
    return run.served_job_values(first), time_ns


def _usage(questions: QueryService) -> Values:
    answer, time_ns = questions.report()
    return report.report_values(answer, None, _rows(), "The CSV has all."), time_ns


def _health(questions: QueryService) -> Values:
    hosts, time_ns = questions.fleet()
    return health.health_values(hosts, time_ns, questions.troubles()), time_ns


def _board(questions: QueryService) -> Values:
    uuid = parameters.required("uuid")

    def has_it(each: HostNow) -> bool:
        return any(gpu.tags.get("uuid") == uuid for gpu in each.gpus)

    sheet, time_ns = questions.sheet(next(filter(has_it, questions.whole_fleet()[0]), None), uuid)
    return health.board_values(sheet), time_ns


# By path: the title of a page with no answer, and where its values come from.
PAGES: dict[str, tuple[str, Callable[[QueryService], Values]]] = {
    "": ("Fleet", _fleet),
    "host": ("Host", _host),
    "jobs": ("Jobs", _jobs),
    "job": ("Job", _job),
    "usage": ("Usage", _usage),
    "health": ("Health", _health),
    "board": ("Board", _board),
}


def blueprint(questions: QueryService) -> Blueprint:
    routes, rendered = Blueprint("pages", __name__), Cache(RENDERED_SECONDS, MAX_RENDERED)

    def page(path: str) -> Response:
        key = (request.full_path, viewer_zone.get())
        return Response(*rendered.get(key, lambda: _render(questions, path)))

    for path in PAGES:
        routes.add_url_rule(f"/{path}", path or "fleet", page, defaults={"path": path})

    @routes.before_app_request
    def take_zone() -> None:
        viewer_zone.set(None if request.blueprint == "api" else _zone())

    @routes.get("/usage.csv")
    def usage_csv() -> Response:
        answer, _ = questions.report()
        name = f"gpu-use-{local_time(answer.period.start_ns, '%Y-%m-%d')}.csv"
        headers = {"Content-Disposition": f"attachment; filename={name}"}
        return Response("".join(csv_tables.report_csv(answer)), 200, headers, "text/csv")

    @routes.get("/static/style.css")
    def shared_style() -> Response:
        text = (resources.files("gpumon.views.html") / "templates/style.css").read_bytes()
        return Response(text, mimetype="text/css")

    @routes.errorhandler(HttpError)
    def refuse(error: HttpError) -> Response:
        return Response(f"{error.title}. {error}\n", error.status, mimetype="text/plain")

    return routes


def _render(questions: QueryService, path: str) -> tuple[str, int]:
    title, values_of = PAGES[path]
    try:
        (values, time_ns), refusal = values_of(questions), None
    except HttpError as error:
        values, time_ns, refusal = {"title": title, "subtitle": ""}, time.time_ns(), error
    refresh = FLEET_SECONDS if path in ("", "health") or refusal else OTHER_SECONDS
    is_final = bool(request.args.get("until")) or path == "usage" or values.get("is_final")
    if refusal:
        is_final = refusal.status in (400, 403)
    text = render_served(
        f"site/{path or 'fleet'}.html",
        **values,
        refusal=refusal,
        here=Address(path, tuple(item for item in request.args.items(multi=True) if item[1])),
        refresh=None if is_final else refresh,
        as_of=local_time(time_ns, "%H:%M:%S %Z"),
        zone=viewer_zone.get(),
        is_simulated=questions.settings.demo,
        shows_owners=questions.shows_owners,
    )
    return text, refusal.status if refusal else 200


def _rows() -> int:
    return max(1, round(parameters.number("rows", DEFAULT_ROWS, MAX_ROWS)))


def _zone() -> tzinfo | None:
    """The script sets the cookie. Without it, and for a name that is not known, this machine's."""
    try:
        return ZoneInfo((request.args.get("zone") or request.cookies.get("gpumon_zone", ""))[:64])
    except (KeyError, ValueError, OSError):
        return None
