"""Turns the stored events into the history of each GPU's and each host's health."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpumon.alerts.conditions import CHANGE_LEAD_NS, Alert, change_alert, health_key
from gpumon.model.events import OUTAGE_KINDS, EventKind, health_change_reason, is_health_change
from gpumon.model.points import Point
from gpumon.model.states import Health

CAUSE_KINDS = (EventKind.XID, *OUTAGE_KINDS)


class Change(NamedTuple):
    """One `health_changed` event."""

    time_ns: int
    alert: Alert | None  # None if the GPU or the host is healthy from then on
    until_ns: int | None  # when its health next got better, if that is known


def with_codes(change: Point, causes: Iterable[Point]) -> Point:
    """Adds `health_codes` to a GPU's change to faulty, from the events that came just before it.

    `causes` are events of CAUSE_KINDS, oldest first.
    """
    if change.fields["code"] != Health.FAULTY or not change.tag("gpu"):
        return change
    codes = set()
    for cause in causes:
        if not 0 <= change.time_ns - cause.time_ns <= CHANGE_LEAD_NS:
            continue
        # A GPU that has never answered has no UUID in the event of its loss.
        tags = ("host", "uuid" if cause.tag("uuid") else "gpu")
        if any(cause.tag(tag) != change.tag(tag) for tag in tags):
            continue
        if cause.tag("kind") == EventKind.GPU_RECOVERED:
            codes.discard("down")
        elif cause.tag("kind") in OUTAGE_KINDS:
            codes.add("down")
        else:
            codes.add(f"xid {cause.fields.get('code')}")
    return change.with_fields({"health_codes": ",".join(sorted(codes))})


def histories(events: Sequence[Point], now_ns: int) -> dict[str, list[Change]]:
    """Returns the changes by the key of their alert, oldest first."""
    by_key = defaultdict(list)
    for event in sorted(filter(is_health_change, events), key=lambda event: event.time_ns):
        # VictoriaMetrics can show an event's code before its text. Wait a while for the text.
        if health_change_reason(event) or abs(now_ns - event.time_ns) > CHANGE_LEAD_NS:
            by_key[health_key(event.tag("host") or "", dict(event.tags))].append(event)
    return {key: _history(own_events) for key, own_events in by_key.items()}


def _history(events: list[Point]) -> list[Change]:
    changes = []
    next_ns: dict[int, int] = {}  # the time of the next change to each health
    for event in reversed(events):
        code = event.fields["code"]
        until_ns = min((time for better, time in next_ns.items() if better < code), default=None)
        changes.append(Change(event.time_ns, change_alert(event), until_ns))
        next_ns[code] = event.time_ns
    return changes[::-1]
