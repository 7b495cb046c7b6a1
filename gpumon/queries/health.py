"""Answers how healthy a host is, and which boards have had the most faults."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU
from gpumon.model.events import DRAIN_KINDS, FAULT_KINDS, EventKind, health_change_reason
from gpumon.model.periods import HOUR, Period, local_time
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.queries import events
from gpumon.queries.fleet import HostNow
from gpumon.storage.reader import Reader

MAX_EVENTS = 10_000
_CHANGE_KINDS = (
    *(EventKind.HEALTH_CHANGED, EventKind.GPU_RECOVERED, EventKind.DRIVER_UP),
    *(*DRAIN_KINDS, EventKind.JOB_HANG),
)


class ProblemEvents(NamedTuple):
    points: list[Point]  # oldest first
    unread: Period | None  # if there were too many, some events of this time were not read


class BoardRank(NamedTuple):
    """A board that had a fault or a problem. `host` and `gpu` say where it was last seen."""

    uuid: str
    host: str | None
    gpu: str | None
    model: str | None
    faults: int  # only the faults that lower the board's health; a failure counts once
    worst_health: int
    reason: str | None


def worst(healths: Iterable[Health | None]) -> Health | None:
    """Returns the worst health. Unknown (None) is worse than healthy, and better than degraded."""
    return max(healths, key=lambda health: 0.5 if health is None else health, default=None)


def overall_health(host: HostNow) -> Health | None:
    """Returns the worst health of the host and its GPUs. With no GPU, it is at best unknown."""
    healths = [gpu.health for gpu in host.gpus] or [None]
    # Release 0.1 stored no health for the host itself.
    return worst([*healths, host.health] if "host_health_reason" in host.fields else healths)


def fleet_health(hosts: Iterable[HostNow]) -> Health | None:
    return worst(map(overall_health, hosts))


def with_silence_reason(host: HostNow) -> HostNow:
    """For a silent host, gives the silence as the reason why its health is unknown."""
    if not host.is_silent:
        return host
    reason = f"it has been silent since {local_time(host.seen_ns)}"
    return host._replace(
        fields={"host_health_reason": host.clock_reason if host.ahead_ns else reason}
    )


def read_problem_events(reader: Reader, period: Period) -> ProblemEvents | None:
    """Returns the events that report a problem or its end, or None if the store keeps no events."""
    if not reader.keeps_events:
        return None
    # Faults have a limit of their own, so that other events cannot push them out.
    reads = [reader.events(period, MAX_EVENTS, kinds) for kinds in (FAULT_KINDS, _CHANGE_KINDS)]
    points = sorted((event for read in reads for event in read), key=lambda event: event.time_ns)
    cuts_ns = [read[0].time_ns for read in reads if len(read) == MAX_EVENTS]
    return ProblemEvents(points, Period(period.start_ns, max(cuts_ns)) if cuts_ns else None)


def rank_boards(
    reader: Reader, period: Period, boards: Sequence[Point], all_events: Sequence[Point]
) -> list[BoardRank]:
    """Returns the boards that had a fault or a problem, the worst first.

    Each point of `boards` has its board's worst `health` in the period.
    """
    counts: defaultdict[str, int] = defaultdict(int)
    for fault in events.faults(all_events):
        if fault.uuid and fault.is_grave:
            counts[fault.uuid] += fault.failure_count
    healths: defaultdict[str, int] = defaultdict(int)
    changes = events.health_changes(all_events)
    for point in (*boards, *changes):
        health = point.fields.get("health" if point.measurement == GPU else "code")
        if (uuid := point.tag("uuid")) and health:
            healths[uuid] = max(healths[uuid], health)
    places = {point.tag("uuid"): dict(point.tags) for point in (*boards, *all_events)}
    reasons = _last_reasons(reader, period, list(healths)) if healths else {}
    ranks = [
        BoardRank(
            uuid=uuid,
            host=places[uuid].get("host"),
            gpu=places[uuid].get("gpu"),
            model=places[uuid].get("model"),
            faults=counts[uuid],
            worst_health=healths[uuid],
            reason=reasons.get(uuid),
        )
        for uuid in {*counts, *healths}
    ]
    return sorted(ranks, key=lambda rank: (-rank.faults, -rank.worst_health, rank.uuid))


def _last_reasons(reader: Reader, period: Period, uuids: list[str]) -> dict[str | None, str]:
    """Returns each board's last reason for bad health, which may be older than the period."""
    reader = reader.where({"uuid": uuids})
    changes = reader.events(Period(0, period.end_ns), MAX_EVENTS, [EventKind.HEALTH_CHANGED])
    reasons = {
        change.tag("uuid"): health_change_reason(change)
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
