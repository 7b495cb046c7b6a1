"""Gathers the values of the Host, Health and Board pages."""

from typing import Any

from gpumon.queries.fleet import HostNow
from gpumon.views.html import fleet, health, host
from gpumon.web import parameters
from gpumon.web.query_service import QueryService, Timed

HEALTH_PARAMETERS = (*parameters.PERIOD, "hostname", "text", "rows")

Values = Timed[dict[str, Any]]


def host_values(queries: QueryService) -> Values:
    history, time_ns = queries.host(parameters.required("name"))
    hosts, now_ns = queries.hosts()
    cards = (fleet.host_card(each, now_ns) for each in hosts if each.name == history.name)
    return host.host_values(history) | {"card": next(cards, None)}, time_ns


def health_values(queries: QueryService) -> Values:
    hosts, time_ns = queries.fleet()
    return health.health_values(hosts, time_ns, queries.problem_events()), time_ns


def board_values(queries: QueryService) -> Values:
    uuid = parameters.required("uuid")

    def has_board(each: HostNow) -> bool:
        return any(gpu.tags.get("uuid") == uuid for gpu in each.gpus)

    hosts, _ = queries.hosts()
    board, time_ns = queries.board_report(next(filter(has_board, hosts), None), uuid)
    return health.board_values(board, time_ns), time_ns
