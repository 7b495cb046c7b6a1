"""The Host page: charts, and a band that shows who held each GPU when."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from gpumon.model.events import EventKind
from gpumon.model.formats import UNKNOWN, duration, percent, short_duration
from gpumon.model.network_fields import PORT_TAG
from gpumon.model.periods import SECOND, TimeForm, local_time
from gpumon.model.points import Point
from gpumon.model.states import IDLE_SHARE_PERCENT
from gpumon.queries import events
from gpumon.queries.host import PORT_FIELDS, THROTTLE_FIELDS, HeldPeriod, HostPast, held_periods
from gpumon.views.html.charts import Band, BandSpan, Chart, Line, Mark, time_charts
from gpumon.views.html.fleet import by_numbers
from gpumon.views.html.health import event_rows
from gpumon.views.html.links import Link, owner_address
from gpumon.views.html.report import reading_charts
from gpumon.views.period_text import period_text

MIN_THROTTLED_SHARE = 0.02
# The CSS class and the text for each of THROTTLE_FIELDS.
_THROTTLE_STYLES = (
    ("slowed", "slowed by heat"),
    ("slowed", "slowed by the hardware"),
    ("capped", "at its power limit"),
)
# The title, the unit and the divisor for each of PORT_FIELDS.
_PORT_CHARTS = (
    ("Sent", "Gb/s", 1e9 / 8),
    ("Received", "Gb/s", 1e9 / 8),
    ("Errors", "a minute", 1),
)
_OWNER_STYLE_COUNT = 8


def host_values(history: HostPast) -> dict[str, Any]:
    means = sorted(history.means, key=lambda point: by_numbers(_gpu_name(point)))
    groups = [(name, list(points)) for name, points in groupby(means, _gpu_name)]
    start, end = (time_ns / SECOND for time_ns in history.period)
    step = history.step_ns / SECOND
    held = sorted(held_periods(history), key=lambda t: (-t.end_ns, by_numbers(_gpu_name(t.owner))))
    ports = time_charts(_port_charts(history), start, end, (), step)
    return {
        "title": history.name,
        "subtitle": period_text(history.period),
        "period": history.period,
        "drawing": time_charts(
            reading_charts(groups), start, end, list(_marks(history)), step, _bands(history)
        ),
        "ports": ports if ports.plots else None,
        "step": short_duration(step),
        "has_throttling": history.throttling is not None,
        "held_periods": [_held_period_cells(each, history.name) for each in held],
        "events": None if history.troubles is None else event_rows(history.troubles),
    }


def _gpu_name(point: Point) -> str:
    return f"GPU {point.tag('gpu')}"


def _port_charts(history: HostPast) -> list[Chart]:
    def name(point: Point) -> str:
        return point.tag(PORT_TAG) or UNKNOWN

    steps = sorted(history.ports, key=lambda point: by_numbers(name(point)))
    ports = [(port, list(points)) for port, points in groupby(steps, name)]

    def line(port: str, points: list[Point], field: str, divisor: float) -> Line:
        known = (point for point in points if field in point.fields)
        return Line(port, [(p.time_ns / SECOND, p.fields[field] / divisor) for p in known])

    return [
        Chart(title, unit, [line(*port, field, divisor) for port in ports])
        for field, (title, unit, divisor) in zip(PORT_FIELDS, _PORT_CHARTS, strict=True)
    ]


def _marks(history: HostPast) -> Iterator[Mark]:
    for fault in events.faults(history.troubles or ()):
        text = f"GPU {fault.gpu}: {fault.message}" if fault.gpu else fault.message
        yield from (
            Mark(t / SECOND, text, "bad" if fault.is_grave else "warn") for t in fault.times_ns
        )
    for each in history.troubles or ():
        if not events.is_fault(each):
            is_bad = each.fields.get("code") or each.tag("kind") == EventKind.JOB_HANG
            message = each.fields.get("message", "")
            yield Mark(each.time_ns / SECOND, message, "warn" if is_bad else "good")


def _bands(history: HostPast) -> list[Band]:
    """Returns a band for each GPU. Adjoining spans that look the same are joined."""
    spans: dict[str, list[BandSpan]] = {_gpu_name(point): [] for point in history.means}
    for name, span in (*_holder_spans(history), *_throttle_spans(history)):
        band = spans.setdefault(name, [])
        if band and band[-1][2:] == span[2:] and span.start - band[-1].end < 0.001:
            span = span._replace(start=band.pop().start)
        band.append(span)
    return [Band(name, spans[name]) for name in sorted(spans, key=by_numbers)]


def _holder_spans(history: HostPast) -> Iterator[tuple[str, BandSpan]]:
    """Yields each step with its GPU's name. A step shows the owner who held most of it."""
    steps = defaultdict(list)
    for holding in history.holdings:
        steps[_gpu_name(holding), holding.time_ns].append(holding)
    users = sorted({holding.tag("user") or "" for holding in history.holdings})
    for (name, _), holders in sorted(steps.items()):
        main = max(holders, key=lambda holder: holder.fields["held"])
        is_idle = all(
            100 * holder.fields.get("idle", 0) >= IDLE_SHARE_PERCENT * holder.fields["held"]
            for holder in holders
        )
        others = len({holder.tag("user") for holder in holders}) - 1
        label = (main.tag("user") or "held") + (f" +{others}" if others else "")
        label += " (idle)" if is_idle else ""
        style = f"held owner-{users.index(main.tag('user') or '') % _OWNER_STYLE_COUNT}"
        text = " ".join(filter(None, (label, _job_text(main))))
        yield name, _span(history, main, f"{style} idle" if is_idle else style, label, text)


def _throttle_spans(history: HostPast) -> Iterator[tuple[str, BandSpan]]:
    for step in history.throttling or ():
        for field, (style, text) in zip(THROTTLE_FIELDS, _THROTTLE_STYLES, strict=True):
            if step.fields.get(field, 0) >= MIN_THROTTLED_SHARE:
                yield _gpu_name(step), _span(history, step, style, "", text)
                break


def _span(history: HostPast, step: Point, style: str, label: str, text: str) -> BandSpan:
    return BandSpan(
        step.time_ns / SECOND, (step.time_ns + history.step_ns) / SECOND, style, label, text
    )


def _job_text(holder: Point) -> str:
    job = f"(job {job_id})" if (job_id := holder.tag("job_id")) else None
    return " ".join(filter(None, (holder.tag("command"), job)))


def _held_period_cells(held: HeldPeriod, host: str) -> list[Link | str | None]:
    owner, idle = held.owner, held.idle_seconds
    return [
        owner.tag("gpu"),
        owner.tag("user") or UNKNOWN,
        Link(_job_text(owner) or UNKNOWN, owner_address(owner, host)),
        *(
            local_time(time_ns, TimeForm.TABLE_WEEKDAY_MINUTE)
            for time_ns in (owner.time_ns, held.end_ns)
        ),
        duration(held.held_seconds),
        percent(None if idle is None else 100 * idle / held.held_seconds),
    ]
