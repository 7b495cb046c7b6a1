"""A machine's verdict, and the boards with the most faults."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU
from gpumon.model.events import FAULT_KINDS, EventKind
from gpumon.model.periods import HOUR, Period, local_time
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.queries import events
from gpumon.queries.fleet import HostNow
from gpumon.storage.reader import Reader

MAX_EVENTS = 10_000


class BoardRank(NamedTuple):
    """The names are those of the JSON form. `host` and `gpu` are where it last was."""

    uuid: str
    host: str | None
    gpu: str | None
    model: str | None
    faults: int  # those that harm its health
    worst_health: int
    reason: str | None


def worst(verdicts: Iterable[Health | None]) -> Health | None:
    """A known problem outweighs an unknown, and an unknown outweighs good news."""
    return max(verdicts, key=lambda health: 0.5 if health is None else health, default=None)


def overall_health(host: HostNow) -> Health | None:
    verdicts = [gpu.health for gpu in host.gpus] or [None]
    # The first release stored no verdict on the machine.
    return worst([*verdicts, host.health] if "host_health_reason" in host.fields else verdicts)


def as_judged(host: HostNow) -> HostNow:
    """With its silence as the reason why nothing is known."""
    if not host.is_silent:
        return host
    reason = f"it has been silent since {local_time(host.seen_ns)}"
    return host._replace(fields={"host_health_reason": reason})


def recent_troubles(reader: Reader, period: Period, with_jobs: bool) -> list[Point] | None:
    """The events that report a problem or its end, oldest first; None if none are kept."""
    if not reader.keeps_events:
        return None
    kinds = [*FAULT_KINDS, EventKind.HEALTH_CHANGED, EventKind.GPU_RECOVERED, EventKind.DRIVER_UP]
    return reader.events(period, MAX_EVENTS, [*kinds, EventKind.JOB_HANG] if with_jobs else kinds)


def rank_boards(
    reader: Reader, period: Period, boards: Sequence[Point], happened: Sequence[Point]
) -> list[BoardRank]:
    """Those with a fault or a problem, the worst first. `boards` have their worst `health`."""
    counts: defaultdict[str, int] = defaultdict(int)
    for fault in events.faults(happened):
        if fault.uuid and fault.is_grave:
            counts[fault.uuid] += len(fault.times_ns)
    healths: defaultdict[str, int] = defaultdict(int)
    changes = events.health_changes(happened)
    for point in (*boards, *changes):
        health = point.fields.get("health" if point.measurement == GPU else "code")
        if (uuid := point.tag("uuid")) and health:
            healths[uuid] = max(healths[uuid], health)
    places = {point.tag("uuid"): dict(point.tags) for point in (*boards, *happened)}
    reasons = _reasons(reader, period, list(healths)) if healths else {}
    ranks = [
        BoardRank(
            uuid,
            *(places[uuid].get("host"), places[uuid].get("gpu"), places[uuid].get("model")),
            *(counts[uuid], healths[uuid], reasons.get(uuid)),
        )
        for uuid in {*counts, *healths}
    ]
    return sorted(ranks, key=lambda rank: (-rank.faults, -rank.worst_health, rank.uuid))


def _reasons(reader: Reader, period: Period, uuids: list[str]) -> dict[str | None, str]:
    """The last that each was given. A problem may be far older than the period."""
    reader = reader.where({"uuid": uuids})
    changes = reader.events(Period(0, period.end_ns), MAX_EVENTS, [EventKind.HEALTH_CHANGED])
    reasons = {
        change.tag("uuid"): change.fields["message"].partition(": ")[2].rstrip(".")
        for change in changes
        if change.fields["code"]
    }
    end_ns = (reader.extent(period) or period).end_ns
    last_hour = Period(max(period.start_ns, end_ns - HOUR), end_ns)
    newest = reader.newest(GPU, ("health", "health_reason"), last_hour, ["uuid"])
    return reasons | {
        point.tag("uuid"): point.fields["health_reason"]
        for point in newest
        if point.fields["health"] and "health_reason" in point.fields
    }
