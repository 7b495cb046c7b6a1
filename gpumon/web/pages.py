"""The routes of the pages. All pages are in one URL folder, so that their links can be relative."""

import time
from collections.abc import Callable
from datetime import tzinfo
from importlib import resources
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from flask import Blueprint, Response, request

from gpumon.model.periods import TimeForm, local_time, viewer_zone
from gpumon.views.html import fleet
from gpumon.views.html.links import Address
from gpumon.views.html.page import render_served
from gpumon.web import hardware, jobs, parameters, usage
from gpumon.web.cache import Cache
from gpumon.web.errors import HttpError, owners_hidden
from gpumon.web.query_service import FLEET_SECONDS, OTHER_SECONDS, QueryService

RENDERED_SECONDS, MAX_RENDERED = 1.0, 20
_SUBJECTS = ("name", "id", "uuid", "zone")  # a link to a page's default settings keeps these

Values = tuple[dict[str, Any], int]  # a template's values, and the time at which they were read


def _fleet(queries: QueryService) -> Values:
    hosts, time_ns = queries.fleet()
    try:
        free_gib = parameters.number("free_gib", 0, 10_000)
        only_free = (parameters.text("free") or "0") != "0"
        wanted = fleet.FleetFilter(parameters.text("model"), free_gib, only_free)
    except HttpError as error:  # the form keeps its list of models
        return fleet.fleet_values(hosts, time_ns, fleet.FleetFilter()) | {"error": error}, time_ns
    return fleet.fleet_values(hosts, time_ns, wanted), time_ns


class Page(NamedTuple):
    title: str  # for when it shows an error
    values_of: Callable[[QueryService], Values]
    parameters: tuple[str, ...] = ()  # besides `zone`
    needs_owners: bool = False


# A board takes a period only to pass it on in its links.
PAGES = {
    "": Page("Fleet", _fleet, ("model", "free_gib", "free")),
    "host": Page("Host", hardware.host_values, ("name", *parameters.PERIOD, "rows")),
    "jobs": Page("Jobs", jobs.jobs_values, jobs.PAGE, True),
    "job": Page("Job", jobs.job_values, ("id", "other", *parameters.PERIOD), True),
    "usage": Page("Usage", usage.usage_values, (*parameters.USAGE, "wait")),
    "health": Page(
        "Health", hardware.health_values, (*parameters.PERIOD, "hostname", "text", "rows")
    ),
    "board": Page("Board", hardware.board_values, ("uuid", "find", *parameters.PERIOD, "rows")),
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

    @routes.get("/jobs.csv")
    def jobs_csv() -> Response:
        return jobs.jobs_csv(queries)

    @routes.get("/usage.csv")
    def usage_csv() -> Response:
        return usage.usage_csv(queries)

    @routes.get("/usage.xlsx")
    def usage_workbook() -> Response:
        return usage.usage_workbook(queries)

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
    page = PAGES[path]
    known = (*page.parameters, "zone")
    try:
        if page.needs_owners and not queries.shows_owners:
            raise owners_hidden()
        parameters.reject_unknown(*known)
        values, time_ns = page.values_of(queries)
        error = values.pop("error", None)
    except HttpError as raised:
        values, time_ns, error = {"title": page.title, "subtitle": ""}, time.time_ns(), raised
    refresh = FLEET_SECONDS if path in ("", "health") or error else OTHER_SECONDS
    # A final page cannot change, so the browser does not refresh it.
    has_ended = path in ("host", "jobs") and bool(request.args.get("until"))
    is_final = has_ended or path == "usage" or values.get("is_final")
    if error:
        is_final = error.status in (400, 403)
    given = request.args.items(multi=True)
    query = tuple((name, value) for name, value in given if value and name in known)
    text = render_served(
        f"site/{path or 'fleet'}.html",
        **values,
        error=error,
        has_unknown_parameter=not request.args.keys() <= {*known},
        plain=Address(path, tuple(item for item in query if item[0] in _SUBJECTS)),
        here=Address(path, query).but(wait=None),
        refresh=None if is_final else refresh,
        as_of=local_time(time_ns, TimeForm.CLOCK_SECOND_ZONE),
        zone=viewer_zone.get(),
        is_simulated=queries.settings.demo,
        shows_owners=queries.shows_owners,
    )
    return text, error.status if error else 200


def _zone() -> tzinfo | None:
    """Returns the viewer's time zone, which site.js puts in a cookie. None means this machine's."""
    try:
        return ZoneInfo((request.args.get("zone") or request.cookies.get("gpumon_zone", ""))[:64])
    except (KeyError, ValueError, OSError):
        return None
