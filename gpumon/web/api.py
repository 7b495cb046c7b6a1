"""The routes under /api/v1. Each gives what its command's --json gives."""

from flask import Blueprint, Response

from gpumon.queries.fleet import HostNow, only_gpus
from gpumon.queries.health import as_judged
from gpumon.views import json_shapes
from gpumon.views.json_shapes import Shape
from gpumon.web import parameters
from gpumon.web.errors import HttpError, bad_request, nothing_there
from gpumon.web.query_service import QueryService, too_many_rows


def blueprint(questions: QueryService) -> Blueprint:
    routes, is_simulated = Blueprint("api", __name__), questions.settings.demo

    def chosen_hosts() -> tuple[list[HostNow], int]:
        hosts, time_ns = questions.fleet()
        name, gpus = parameters.text("hostname"), parameters.selection().gpus
        if not (chosen := [only_gpus(host, gpus) for host in hosts if name in (None, host.name)]):
            raise nothing_there(f"The host {name!r} has stored nothing for 48 hours.")
        return chosen, time_ns

    @routes.get("/top")
    def top() -> Response:
        parameters.refuse_others("hostname", "gpus")
        return _json(json_shapes.top_shape(*chosen_hosts(), is_simulated))

    @routes.get("/health")
    def health() -> Response:
        parameters.refuse_others("hostname", "gpus", "gpu")
        (host, *others), time_ns = chosen_hosts()
        if others:
            raise bad_request('There are several hosts. Name one as "hostname".')
        if gpu := parameters.text("gpu"):
            return _json(json_shapes.board_shape(*questions.sheet(host, gpu)))
        return _json(json_shapes.health_shape(as_judged(host), time_ns))

    @routes.get("/report")
    def report() -> Response:
        parameters.refuse_others(*parameters.FILTERS, "by")
        return _json(json_shapes.report_shape(questions.report()[0], is_simulated))

    @routes.get("/jobs")
    def jobs() -> Response:
        parameters.refuse_others(*parameters.FILTERS, "sort")
        (rows, count, period), _ = questions.jobs()
        if count > len(rows):
            raise too_many_rows(count, "jobs")
        return _json(json_shapes.jobs_shape(rows, period, is_simulated))

    @routes.get("/job/<name>")
    def job(name: str) -> Response:
        parameters.refuse_others("other")
        first, _ = questions.job(name)
        if other := parameters.text("other"):
            return _json(json_shapes.comparison_shape(first, questions.job(other)[0]))
        return _json(json_shapes.run_shape(first))

    @routes.errorhandler(HttpError)
    def refuse(error: HttpError) -> Response:
        shape = {"version": json_shapes.FORMAT_VERSION, "error": f"{error.title}. {error}"}
        return _json(shape, error.status)

    return routes


def _json(shape: Shape, status: int = 200) -> Response:
    return Response(json_shapes.as_json(shape), status, mimetype="application/json")
