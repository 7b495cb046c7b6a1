"""The routes under /api/v1. Each returns the same JSON as its command does with --json."""

from flask import Blueprint, Response

from gpumon.queries.fleet import HostNow, only_gpus
from gpumon.queries.health import with_silence_reason
from gpumon.views import json_shapes
from gpumon.views.json_shapes import Shape
from gpumon.views.json_shapes.budgets import only_budgets_shape
from gpumon.views.json_shapes.demand import demand_shape
from gpumon.web import parameters
from gpumon.web.errors import HttpError, bad_file, bad_request, not_found, owners_hidden
from gpumon.web.jobs import LIST, named_jobs, whole_listing
from gpumon.web.query_service import QueryService


def blueprint(queries: QueryService) -> Blueprint:
    routes, is_simulated = Blueprint("api", __name__), queries.settings.demo

    def chosen_hosts() -> tuple[list[HostNow], int]:
        hosts, time_ns = queries.fleet()
        name, gpus = parameters.text("hostname"), parameters.selection().gpus
        if not (chosen := [only_gpus(host, gpus) for host in hosts if name in (None, host.name)]):
            raise not_found(f"The host {name!r} has stored nothing, or is retired.")
        return chosen, time_ns

    @routes.get("/top")
    def top() -> Response:
        parameters.reject_unknown("hostname", "gpus")
        return _json(json_shapes.top_shape(*chosen_hosts(), is_simulated))

    @routes.get("/health")
    def health() -> Response:
        parameters.reject_unknown("hostname", "gpus", "gpu", "all")
        hosts, time_ns = chosen_hosts()
        if parameters.text("all"):
            return _json(json_shapes.fleet_health_shape(hosts, time_ns))
        host, *others = hosts
        if others:
            raise bad_request('There are several hosts. Give the parameter "hostname", or "all=1".')
        if gpu := parameters.text("gpu"):
            return _json(json_shapes.board_shape(*queries.board_report(host, gpu)))
        return _json(json_shapes.health_shape(with_silence_reason(host), time_ns))

    @routes.get("/report")
    def report() -> Response:
        parameters.reject_unknown(*parameters.FILTERS, "by", "every")
        report, _ = queries.report(with_charts=False)
        if (balances := queries.balances()) and balances.problem:
            problem = {"budgets_problem": balances.problem}
            return _json(json_shapes.report_shape(report, is_simulated) | problem)
        return _json(json_shapes.report_shape(report._replace(budgets=balances), is_simulated))

    @routes.get("/budgets")
    def budgets() -> Response:
        parameters.reject_unknown(*parameters.PERIOD)
        if not queries.shows_owners:
            raise owners_hidden()
        if not (balances := queries.balances()):
            raise not_found("These pages were started with no budgets.")
        if balances.problem:
            raise bad_file(balances.problem)
        return _json(only_budgets_shape(balances, is_simulated))

    @routes.get("/demand")
    def demand() -> Response:
        parameters.reject_unknown(*parameters.PERIOD, *parameters.BOARD_FILTERS)
        return _json(demand_shape(queries.demand()[0], is_simulated))

    @routes.get("/jobs")
    def jobs() -> Response:
        parameters.reject_unknown(*LIST)
        rows, _, period, _ = whole_listing(queries)
        return _json(
            json_shapes.jobs_shape(rows, period, is_simulated, queries.files.prices().currency)
        )

    @routes.get("/job/<name>")
    def job(name: str) -> Response:
        parameters.reject_unknown("other")
        queries.files.projects(is_needed=True)
        jobs = [job for _, job in named_jobs(queries, [name, *parameters.texts("other")])[0]]
        shape = json_shapes.comparison_shape(jobs) if jobs[1:] else json_shapes.run_shape(*jobs)
        return _json(shape)

    @routes.errorhandler(HttpError)
    def error_response(error: HttpError) -> Response:
        shape = {"version": json_shapes.FORMAT_VERSION, "error": f"{error.title}. {error}"}
        return _json(shape, error.status)

    return routes


def _json(shape: Shape, status: int = 200) -> Response:
    return Response(json_shapes.as_json(shape), status, mimetype="application/json")
