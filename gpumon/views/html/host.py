"""The Host page: charts, who held each GPU when, the network ports and the events."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from gpumon.model.events import EventKind
from gpumon.model.formats import UNKNOWN, duration, percent, short_duration
from gpumon.model.network_fields import PORT_TAG
from gpumon.model.periods import HOUR, SECOND, TimeForm, local_time
from gpumon.model.points import Point
from gpumon.queries import events
from gpumon.queries.holdings import Holding, joined
from gpumon.queries.host import PORT_FIELDS, HostPast
from gpumon.views.health_wording import holder_sentence
from gpumon.views.html.charts import COLUMNS, Chart, Drawing, Line, Mark, time_charts
from gpumon.views.html.event_rows import event_tables
from gpumon.views.html.fleet import by_numbers
from gpumon.views.html.holder_bands import holder_bands, job_text
from gpumon.views.html.links import Link, host_address, owner_address
from gpumon.views.html.report import reading_charts
from gpumon.views.period_text import period_text

# The title, the unit and the divisor for each of PORT_FIELDS.
_PORT_CHARTS = (
    ("Sent", "Gb/s", 1e9 / 8),
    ("Received", "Gb/s", 1e9 / 8),
    ("Errors", "a minute", 1),
)
_PORT_STATES = {1: "down", 2: "waits for the subnet manager", 3: "armed", 4: "active"}
_MIN_LEVEL_COLUMNS = 6  # a narrower roll-up is drawn as one point of a line


def host_values(history: HostPast, shows_owners: bool = True) -> dict[str, Any]:
    means = sorted(history.means, key=lambda point: by_numbers(_gpu_name(point)))
    groups = [(name, list(points)) for name, points in groupby(means, _gpu_name)]
    held = sorted(
        joined(history.holdings),
        key=lambda each: (-each.period.end_ns, by_numbers(each.tag("gpu") or "")),
    )
    drawing = _drawing(history, reading_charts(groups), list(_marks(history)))
    ports = _drawing(history, _port_charts(history), [])
    states = sorted(history.port_states, key=lambda point: by_numbers(_port_name(point)))
    return {
        "title": history.name,
        "subtitle": period_text(history.period),
        "period": history.period,
        "is_empty": history.is_empty,
        "drawing": drawing._replace(bands=holder_bands(history)),
        "ports": ports if ports.plots else None,
        "port_states": [_port_cells(point) for point in states],
        "ports_time": local_time(max(point.time_ns for point in states)) if states else None,
        "step": short_duration(history.step_ns / SECOND),
        "rollup": _rollup_name(history),
        "has_exact_holdings": history.has_exact_holdings,
        "throttling": history.throttling,
        "held_periods": [_holding_cells(each, history) for each in held],
        "events": event_tables(history.troubles, shows_owners),
    }


def _rollup_name(history: HostPast) -> str | None:
    if not history.is_rolled_up:
        return None
    return "hour" if history.step_ns == HOUR else "minute"


def _gpu_name(point: Point) -> str:
    return f"GPU {point.tag('gpu')}"


def _port_name(point: Point) -> str:
    return point.tag(PORT_TAG) or UNKNOWN


def _drawing(history: HostPast, charts: list[Chart], marks: list[Mark]) -> Drawing:
    start, end = (time_ns / SECOND for time_ns in history.period)
    step, column = history.step_ns / SECOND, (end - start) / COLUMNS
    if not history.is_rolled_up or step < _MIN_LEVEL_COLUMNS * column:
        return time_charts(charts, start, end, marks, step)

    def as_levels(line: Line) -> Line:
        """Draws each value across the whole roll-up for which it holds."""
        points = []
        for moment, value in line.points:
            first, last = max(moment, start) + column, min(moment + step, end) - column
            points += [(t, value) for t in sorted((first, (first + last) / 2, last))]
        return Line(line.label, points)

    levels = [chart._replace(lines=[*map(as_levels, chart.lines)]) for chart in charts]
    return time_charts(levels, start, end, marks, step / 2)._replace(reach=step / 4)


def _port_charts(history: HostPast) -> list[Chart]:
    steps = sorted(history.ports, key=lambda point: by_numbers(_port_name(point)))
    ports = [(port, list(points)) for port, points in groupby(steps, _port_name)]

    def line(port: str, points: list[Point], field: str, divisor: float) -> Line:
        known = (point for point in points if field in point.fields)
        return Line(port, [(p.time_ns / SECOND, p.fields[field] / divisor) for p in known])

    return [
        Chart(title, unit, [line(*port, field, divisor) for port in ports])
        for field, (title, unit, divisor) in zip(PORT_FIELDS, _PORT_CHARTS, strict=True)
    ]


def _port_cells(port: Point) -> list[str]:
    fields, rate = port.fields, port.fields.get("rdma_rate_bits_per_second")
    return [
        f"{_port_name(port)} {fields.get('rdma_link_layer', '')}".rstrip(),
        _PORT_STATES.get(fields.get("rdma_state", 0), "active" if fields["rdma_up"] else "down"),
        f"{rate / 1e9:g} Gb/s" if rate else UNKNOWN,
    ]


def _marks(history: HostPast) -> Iterator[Mark]:
    found = history.troubles.points if history.troubles else []
    for fault in events.faults(found):
        is_named = not fault.gpu or fault.message.startswith(f"GPU {fault.gpu} ")
        what = fault.message if is_named else f"GPU {fault.gpu}: {fault.message}"
        for time_ns in fault.times_ns:
            text = f"{what} {holder_sentence(fault, time_ns)}".rstrip()
            yield Mark(time_ns / SECOND, text, "bad" if fault.is_grave else "warn")
    for each in found:
        if not events.is_fault(each):
            is_bad = each.fields.get("code") or each.tag("kind") == EventKind.JOB_HANG
            message = each.fields.get("message", "")
            yield Mark(each.time_ns / SECOND, message, "warn" if is_bad else "good")


def _holding_cells(held: Holding, history: HostPast) -> list[Link | str]:
    idle, owner = held.idle_seconds, Point("", held.tags, {}, held.period.start_ns)
    form = TimeForm.DATE_SECOND if history.has_exact_holdings else TimeForm.TABLE_WEEKDAY_MINUTE
    start, end = (local_time(time_ns, form) for time_ns in held.period)
    return [
        Link(start, host_address(history.name).during(held.period)),
        end,
        held.tag("gpu") or UNKNOWN,
        held.tag("user") or UNKNOWN,
        Link(job_text(held) or UNKNOWN, owner_address(owner, history.name, is_past=True)),
        duration(held.held_seconds),
        UNKNOWN if idle is None else percent(100 * idle / held.held_seconds),
    ]
