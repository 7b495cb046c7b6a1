"""The Host page: charts, and a band that shows who held each GPU when."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from gpumon.model.events import FAULT_KINDS, EventKind
from gpumon.model.formats import UNKNOWN, duration, percent, short_duration
from gpumon.model.periods import TimeForm, local_time
from gpumon.model.points import Point
from gpumon.model.states import IDLE_SHARE_PERCENT
from gpumon.queries import events
from gpumon.queries.host import THROTTLES, HeldPeriod, HostPast, tenures
from gpumon.views.html.charts import Band, BandSpan, Mark, time_charts
from gpumon.views.html.fleet import by_numbers
from gpumon.views.html.health import event_rows
from gpumon.views.html.links import Link, moves, owner_address
from gpumon.views.html.report import reading_charts

LEAST_THROTTLED_SHARE = 0.02
_THROTTLING = (
    ("slowed", "slowed by heat"),
    ("slowed", "slowed by the hardware"),
    ("capped", "at its power limit"),
)
_OWNER_STYLES = 8


def host_values(past: HostPast) -> dict[str, Any]:
    means = sorted(past.means, key=lambda point: by_numbers(_name(point)))
    groups = [(name, list(points)) for name, points in groupby(means, _name)]
    start, end = (time_ns / 1e9 for time_ns in past.period)
    step = past.step_ns / 1e9
    held = sorted(tenures(past), key=lambda t: (-t.end_ns, by_numbers(_name(t.owner))))
    return {
        "title": past.name,
        "subtitle": str(past.period),
        "period": past.period,
        "moves": list(moves(past.period)),
        "drawing": time_charts(
            reading_charts(groups), start, end, list(_marks(past)), step, _bands(past)
        ),
        "step": short_duration(step),
        "has_throttling": past.throttling is not None,
        "tenures": [_tenure_cells(each, past.name) for each in held],
        "events": None if past.troubles is None else event_rows(past.troubles),
    }


def _name(point: Point) -> str:
    return f"GPU {point.tag('gpu')}"


def _marks(past: HostPast) -> Iterator[Mark]:
    for fault in events.faults(past.troubles or ()):
        text = f"GPU {fault.gpu}: {fault.message}" if fault.gpu else fault.message
        yield from (
            Mark(t / 1e9, text, "bad" if fault.is_grave else "warn") for t in fault.times_ns
        )
    for each in past.troubles or ():
        if (kind := each.tag("kind")) not in FAULT_KINDS:
            is_bad = each.fields.get("code") or kind == EventKind.JOB_HANG
            message = each.fields.get("message", "")
            yield Mark(each.time_ns / 1e9, message, "warn" if is_bad else "good")


def _bands(past: HostPast) -> list[Band]:
    spans: dict[str, list[BandSpan]] = {_name(point): [] for point in past.means}
    for name, span in (*_holder_spans(past), *_throttle_spans(past)):
        own = spans.setdefault(name, [])
        if own and own[-1][2:] == span[2:] and span.start - own[-1].end < 0.001:
            span = span._replace(start=own.pop().start)
        own.append(span)
    return [Band(name, spans[name]) for name in sorted(spans, key=by_numbers)]


def _holder_spans(past: HostPast) -> Iterator[tuple[str, BandSpan]]:
    """A step is drawn as held by whoever held most of it."""
    steps = defaultdict(list)
    for holding in past.holdings:
        steps[_name(holding), holding.time_ns].append(holding)
    users = sorted({holding.tag("user") or "" for holding in past.holdings})
    for (name, _), holders in sorted(steps.items()):
        main = max(holders, key=lambda holder: holder.fields["held"])
        is_idle = all(
            100 * holder.fields.get("idle", 0) >= IDLE_SHARE_PERCENT * holder.fields["held"]
            for holder in holders
        )
        others = len({holder.tag("user") for holder in holders}) - 1
        label = (main.tag("user") or "held") + (f" +{others}" if others else "")
        label += " (idle)" if is_idle else ""
        style = f"held owner-{users.index(main.tag('user') or '') % _OWNER_STYLES}"
        text = " ".join(filter(None, (label, _what(main))))
        yield name, _span(past, main, f"{style} idle" if is_idle else style, label, text)


def _throttle_spans(past: HostPast) -> Iterator[tuple[str, BandSpan]]:
    for step in past.throttling or ():
        for field, (style, text) in zip(THROTTLES, _THROTTLING, strict=True):
            if step.fields.get(field, 0) >= LEAST_THROTTLED_SHARE:
                yield _name(step), _span(past, step, style, "", text)
                break


def _span(past: HostPast, step: Point, style: str, label: str, text: str) -> BandSpan:
    return BandSpan(step.time_ns / 1e9, (step.time_ns + past.step_ns) / 1e9, style, label, text)


def _what(holder: Point) -> str:
    job = f"(job {job_id})" if (job_id := holder.tag("job_id")) else None
    return " ".join(filter(None, (holder.tag("command"), job)))


def _tenure_cells(tenure: HeldPeriod, host: str) -> list[Link | str | None]:
    owner, idle = tenure.owner, tenure.idle_seconds
    return [
        owner.tag("gpu"),
        owner.tag("user") or UNKNOWN,
        Link(_what(owner) or UNKNOWN, owner_address(owner, host)),
        *(
            local_time(time_ns, TimeForm.TABLE_WEEKDAY_MINUTE)
            for time_ns in (owner.time_ns, tenure.end_ns)
        ),
        duration(tenure.held_seconds),
        percent(None if idle is None else 100 * idle / tenure.held_seconds),
    ]
