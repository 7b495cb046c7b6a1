"""Finds the hours that have lost some of their raw points, but not their roll-ups.

A full spool drops readings first, and it can stop in the middle of an hour.
"""

from gpumon.model.catalogue import AGENT, GPU, GPU_SUMS, SUMS
from gpumon.model.periods import HOUR, Period
from gpumon.storage.reader import Reader, Reduce

TOLERANCE_SECONDS = 0.01
HostHour = tuple[str, int]


def hourly(reader: Reader, measurement: str, how: Reduce, hours: Period) -> dict[HostHour, float]:
    points = reader.reduce(measurement, {"value": how}, hours, ["host"], HOUR)
    return {(point.tag("host") or "", point.time_ns): point.fields["value"] for point in points}


def raw_seconds(reader: Reader, hours: Period) -> dict[HostHour, float]:
    return hourly(reader, GPU, Reduce("sum", "interval_seconds"), hours)


def partly_dropped(reader: Reader, hours: Period, raw: dict[HostHour, float]) -> set[HostHour]:
    """Returns each host and hour whose complete roll-ups have more time than `raw`."""
    summed = hourly(reader, GPU_SUMS, Reduce("sum", "interval_seconds"), hours)
    short = [key for key in summed if summed[key] > raw.get(key, 0) + TOLERANCE_SECONDS]
    if not short:
        return set()
    opened = hourly(reader, SUMS, Reduce("sum", "sums_opened"), hours)
    closed = hourly(reader, SUMS, Reduce("count", "sums_whole"), hours)
    # Two daemons at once also have more in the roll-ups, as their raw points overwrite each other.
    return {
        key
        for key in short
        if 0 < opened.get(key, 0) <= closed.get(key, 0)
        if opened[key] == 1 or _reported_a_loss(reader, *key)
    }


def _reported_a_loss(reader: Reader, host: str, hour_ns: int) -> bool:
    wanted, period = {"most": Reduce("max", "dropped_points")}, Period(hour_ns, hour_ns + 2 * HOUR)
    agents = reader.where({"host": [host]}).reduce(AGENT, wanted, period, [])
    return any(agent.fields["most"] for agent in agents)
