"""Which hosts are expected to send samples: all that have had a daemon, and are not retired."""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpumon.model.catalogue import AGENT, PRESENCE, SUMS
from gpumon.model.periods import DAY, HOUR, SECOND, Period
from gpumon.model.points import Point
from gpumon.model.states import SILENT_LISTED_HOURS
from gpumon.storage.reader import Reader, Reduce

CLOCK_SKEW_NS = HOUR  # a host whose clock is ahead by up to this much is still seen
SILENT_MEMORY_NS = SILENT_LISTED_HOURS * HOUR  # how far back the raw points are searched for hosts
_MARKS = {
    "first": Reduce("min", "presence_seen_seconds"),
    "last": Reduce("max", "presence_seen_seconds"),
    "retired": Reduce("max", "presence_retired_seconds"),
}


class RetiredHost(NamedTuple):
    name: str
    retired_ns: int
    seen_ns: int | None


def expected_hosts(
    reader: Reader, now_ns: int, recent: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Returns each host that is not retired, with the time at which it was last heard from.

    A host is retired until it sends a later sample. A caller that has already read the hosts of
    the last SILENT_MEMORY_NS passes them as `recent`.
    """
    end_ns = now_ns + CLOCK_SKEW_NS
    if recent is None:
        period = Period(now_ns - SILENT_MEMORY_NS, end_ns)
        recent = _times_ns(reader.newest(AGENT, ["driver_up"], period, ["host"]))
    if not reader.keeps_events:  # a scraper gets no marks
        return dict(recent)
    all_hosts = copy.copy(reader)  # the first mark of any host tells when the store was upgraded
    all_hosts.filters = {}
    marks = all_hosts.reduce(PRESENCE, _MARKS, Period(0, end_ns), ["host"])
    first, last, retired = (_values_ns(marks, name) for name in _MARKS)
    heard = _listed_at_upgrade(reader, min(first.values())) if first else {}
    heard |= {n: t for n, t in last.items() if n in reader.filters.get("host", [n])} | dict(recent)
    heard = {name: time_ns for name, time_ns in heard.items() if time_ns > retired.get(name, -1)}
    long_silent = {name: time_ns for name, time_ns in heard.items() if name not in recent}
    return heard | _last_heard(reader, long_silent, end_ns)


def retired_hosts(reader: Reader, now_ns: int, expected: Collection[str]) -> list[RetiredHost]:
    """Takes the names of `expected_hosts`, since a host that has come back is no longer retired."""
    if not reader.keeps_events:
        return []
    end_ns = now_ns + CLOCK_SKEW_NS
    marks = reader.reduce(PRESENCE, _MARKS, Period(0, end_ns), ["host"])
    retired = {n: t for n, t in _values_ns(marks, "retired").items() if n not in expected}
    last = _values_ns(marks, "last")
    heard = _last_heard(reader, {name: last.get(name, 0) for name in retired}, end_ns)
    return [RetiredHost(name, retired[name], heard[name] or None) for name in sorted(retired)]


def was_ever_retired(reader: Reader, now_ns: int) -> bool:
    """Takes a reader of one host."""
    wanted = {"retired": _MARKS["retired"]}
    return bool(reader.reduce(PRESENCE, wanted, Period(0, now_ns + CLOCK_SKEW_NS), []))


def retirement(now_ns: int, heard_ns: int = 0) -> Point:
    """Returns the point that retires a host. Its clock may have been ahead of this machine's."""
    seconds = float(math.ceil(max(now_ns, heard_ns) / SECOND))
    return Point(PRESENCE, (), {"presence_retired_seconds": seconds}, now_ns)


def _listed_at_upgrade(reader: Reader, upgrade_ns: int) -> dict[str, int]:
    """Returns the hosts that were still listed then, each with a time before its last sample.

    Earlier releases stored no marks, and a host that was silent then could not be upgraded.
    """
    period = Period(max(0, upgrade_ns - SILENT_MEMORY_NS), upgrade_ns + DAY)
    hosts = reader.reduce(SUMS, {"opened": Reduce("max", "sums_opened")}, period, ["host"])
    return dict.fromkeys(_times_ns(hosts), period.start_ns // HOUR * HOUR)


def _last_heard(reader: Reader, since_ns: Mapping[str, int], end_ns: int) -> dict[str, int]:
    """Finds each host's last hour in its sums, and its last sample if the raw points are there."""
    if not since_ns:
        return {}
    period = Period(min(since_ns.values()), end_ns)
    sums = reader.where({"host": since_ns}).newest(SUMS, ["sums_opened"], period, ["host"])
    hours = _times_ns(sums)
    heard = {name: max(t, hours.get(name, 0) // HOUR * HOUR) for name, t in since_ns.items()}
    by_day = defaultdict(list)
    for name, time_ns in heard.items():
        by_day[time_ns // DAY * DAY].append(name)
    for day_ns, names in by_day.items():
        day = Period(day_ns, day_ns + DAY)
        agents = reader.where({"host": names}).newest(AGENT, ["driver_up"], day, ["host"])
        heard |= {name: max(heard[name], t) for name, t in _times_ns(agents).items()}
    return heard


def _times_ns(points: list[Point]) -> dict[str, int]:
    return {name: point.time_ns for point in points if (name := point.tag("host"))}


def _values_ns(points: list[Point], field: str) -> dict[str, int]:
    return {
        name: round(point.fields[field]) * SECOND
        for point in points
        if field in point.fields and (name := point.tag("host"))
    }
