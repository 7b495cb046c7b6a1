"""Gathers the values of the Host, Health and Board pages."""

from collections.abc import Sequence
from typing import Any

from gpumon.model.periods import SECOND, Period
from gpumon.queries import events
from gpumon.queries.board import BoardReport, current_board_report, full_board_report
from gpumon.queries.board_search import find_boards
from gpumon.queries.fleet import HostNow
from gpumon.queries.health import ProblemEvents, read_problem_events
from gpumon.queries.host import read_host
from gpumon.queries.presence import CLOCK_SKEW_NS, RetiredHost, retired_hosts
from gpumon.storage.reader import Reader
from gpumon.views.html import board, fleet, health, host
from gpumon.views.html.absent_hosts import absent_hosts
from gpumon.views.html.attention import needing_attention
from gpumon.views.html.event_rows import event_tables
from gpumon.views.html.links import board_search_address
from gpumon.views.period_text import period_text
from gpumon.web import errors, parameters
from gpumon.web.query_service import QueryService, Timed

HEALTH_SINCE = "7d"
MAX_RECOMMENDED = 20

Values = Timed[dict[str, Any]]


def host_values(queries: QueryService) -> Values:
    name, now_ns = parameters.required("name"), parameters.now_ns()
    period = parameters.period(now_ns)
    parameters.row_limit()
    history, time_ns = queries.cached_read(
        ("host", name), lambda reader, _: read_host(reader, name, period), period
    )
    hosts, retired, hosts_ns = _hosts(queries, name)
    if history.is_empty and not (hosts or retired):
        raise errors.not_found(f"Nothing was recorded on the host {name!r} in this period.")
    # The page of a past period is not renewed, so it could not keep the present up to date.
    is_past = bool(parameters.text("until")) or period.end_ns < now_ns
    current = [] if is_past else [each for each in hosts if not each.is_silent]
    return host.host_values(history, queries.shows_owners) | {
        "card": fleet.host_card(current[0], hosts_ns) if current else None,
        "attention": needing_attention(current, hosts_ns),
        "absent": next(iter(absent_hosts(hosts, retired)), None),
        "all_boards": board_search_address(name),
    }, time_ns


def health_values(queries: QueryService) -> Values:
    name, now_ns = parameters.text("hostname"), parameters.now_ns()
    period = parameters.period(now_ns, HEALTH_SINCE)
    parameters.row_limit()
    hosts, retired, time_ns = _hosts(queries, name)
    if not (hosts or retired):
        queries.fleet()  # this says why, if the store has no host at all
        raise errors.not_found(f"There is no host {name!r}. Leave the field Host empty to see all.")
    # A host whose clock is ahead stores its newest events in the future.
    end_ns = period.end_ns + (CLOCK_SKEW_NS if now_ns - period.end_ns < SECOND else 0)

    def read(reader: Reader, _: int) -> ProblemEvents | None:
        chosen = reader.where({"host": [name]}) if name else reader
        return read_problem_events(chosen, Period(period.start_ns, end_ns))

    found, _ = queries.cached_read("problem events", read, period)
    suspects = _suspects(hosts, found)
    reports = _board_reports(queries, suspects[:MAX_RECOMMENDED])
    return health.health_values(hosts, time_ns, retired) | {
        "period": period,
        "period_text": period_text(period),
        "events": event_tables(found, queries.shows_owners, parameters.text("text")),
        "recommendations": board.recommendation_rows(reports, time_ns),
        "unrecommended_count": len(suspects[MAX_RECOMMENDED:]),
    }, time_ns


def board_values(queries: QueryService) -> Values:
    """Gives the sheet if the text means one board, and else the list of those that it can mean."""
    text = parameters.text("find") or parameters.text("uuid")
    parameters.row_limit()
    hosts, time_ns = queries.hosts()
    if not text:
        return board.search_values(None, []), time_ns
    if not _host_with(hosts, uuid := text):
        found, time_ns = queries.cached_read(
            ("boards", text), lambda reader, now_ns: find_boards(reader, text, now_ns)
        )
        if not found:
            raise errors.not_found(f"No stored board has the serial number, UUID or host {text!r}.")
        if found[1:] or found[0].tag("host") == text:
            return board.search_values(text, found), time_ns
        uuid = found[0].tag("uuid") or ""
    report, time_ns = queries.board_report(_host_with(hosts, uuid), uuid)
    return board.board_values(report, time_ns, queries.shows_owners), time_ns


def _hosts(queries: QueryService, name: str | None) -> tuple[list[HostNow], list[RetiredHost], int]:
    """Returns the expected hosts and the retired ones, or only that of this name, and the time."""
    hosts, time_ns = queries.hosts()
    expected = frozenset(each.name for each in hosts)
    retired, _ = queries.cached_read(
        ("retired", expected), lambda reader, now_ns: retired_hosts(reader, now_ns, expected)
    )
    return (
        [each for each in hosts if name in (None, each.name)],
        [each for each in retired if name in (None, each.name)],
        time_ns,
    )


def _host_with(hosts: Sequence[HostNow], uuid: str) -> HostNow | None:
    return next((h for h in hosts if any(gpu.tags.get("uuid") == uuid for gpu in h.gpus)), None)


def _suspects(hosts: Sequence[HostNow], found: ProblemEvents | None) -> list[str]:
    """Returns the boards that are not healthy now, and then those that had a harmful fault."""
    gpus = [gpu for each in hosts for gpu in each.gpus if gpu.health]
    gpus.sort(key=lambda gpu: -(gpu.health or 0))
    faults = [fault for fault in events.faults(found.points if found else ()) if fault.is_grave]
    uuids = [*(gpu.tags.get("uuid") for gpu in gpus), *(fault.uuid for fault in faults)]
    return [uuid for uuid in dict.fromkeys(uuids) if uuid]


def _board_reports(queries: QueryService, uuids: Sequence[str]) -> list[BoardReport]:
    hosts, _ = queries.hosts()

    def read(reader: Reader, now_ns: int) -> list[BoardReport]:
        reports = []
        for uuid in uuids:
            current = (own := _host_with(hosts, uuid)) and current_board_report(own, uuid)
            reports.append(full_board_report(reader, current or None, uuid, now_ns))
        return reports

    return queries.cached_read(("recommendations", *uuids), read)[0] if uuids else []
