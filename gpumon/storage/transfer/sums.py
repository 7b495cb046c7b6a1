"""Makes an hour's sums anew from the ledger points that are sent, so that the two always agree.

The history's own sums would not do: release 0.1 has none, and a crash can leave them short.
"""

import random
from collections import defaultdict
from collections.abc import Iterator

from gpumon.model.catalogue import GPU, GPU_TAGS, PROCESS, SUMMED, SUMS, SUMS_OF, TAGS, USER_SUMS
from gpumon.model.periods import HOUR_SECONDS, MINUTE, SECOND
from gpumon.model.points import Fields
from gpumon.storage.sqlite import tiers
from gpumon.storage.transfer.journal import Ledger
from gpumon.storage.transfer.ledger import AMOUNTS, merge
from gpumon.storage.transfer.rows import HistoryRows, Row, Series

WHOLE_HOUR_SLACK = 0.01  # the share by which a whole hour's booked time may differ from an hour
_DETAILED_TAGS = {*TAGS[PROCESS]} - {*TAGS[USER_SUMS]}


def hourly_sums(ledger: Ledger, history: HistoryRows, hour_ns: int) -> Iterator[Row]:
    """Yields the sums by GPU, by owner and by user, and then the marks that say they are there."""
    sums = {series: _totals(series.measurement, points) for series, points in ledger.items()}
    seconds: defaultdict[Series, float] = defaultdict(float)  # by the series of the marks
    for series, totals in sums.items():
        if series.measurement == GPU and "interval_seconds" in totals:
            marks = _mark_series(series)
            seconds[marks] = max(seconds[marks], totals["interval_seconds"])
    booked_hosts = {marks.host for marks in seconds}  # only a daemon stores sums
    readings = {each: _readings(history, each, hour_ns) for each in SUMS_OF}
    by_user = defaultdict(list)
    for series, totals in sums.items():
        if series.host in booked_hosts:
            time_ns = _time_of(series, hour_ns)
            fields = totals | readings[series.measurement].get(series, {})
            if fields:
                yield Row(series._replace(measurement=SUMS_OF[series.measurement]), time_ns, fields)
            if fields and series.measurement == PROCESS:
                by_user[_user_series(series), time_ns].append(fields)
    for (series, time_ns), parts in by_user.items():
        yield Row(series, time_ns, merge(USER_SUMS, parts))
    yield from (stored_marks := list(history.raw(SUMS, hour_ns)))
    marked_hosts = {mark.series.host for mark in stored_marks}
    for marks, booked in seconds.items():
        if marks.host not in marked_hosts:
            is_whole = abs(booked / HOUR_SECONDS - 1) <= WHOLE_HOUR_SLACK
            fields = {"sums_opened": 1, "sums_whole": int(is_whole)}
            yield Row(
                marks, _time_of(marks, hour_ns), fields | {"sums_hour_seconds": hour_ns / SECOND}
            )


def _totals(measurement: str, points: dict[int, Fields]) -> Fields:
    merged = merge(measurement, points.values())
    return {
        row.name: merged[field]
        for (function, field), row in SUMMED[measurement].items()
        if field in merged and (function == "max" or field in AMOUNTS[measurement])
    }


def _readings(history: HistoryRows, measurement: str, hour_ns: int) -> dict[Series, Fields]:
    """Returns the sums, counts and peaks of the readings, from all tiers or else from the sums."""
    summed = {
        key: row.name
        for key, row in SUMMED[measurement].items()
        if key[1] not in AMOUNTS[measurement]
    }
    sampled, stored = defaultdict(list), defaultdict(list)
    for tier in tiers.tiers_of(measurement):
        columns = {name: tiers.reduction(tier, field, how) for (how, field), name in summed.items()}
        for row in history.select(measurement, tier, hour_ns, columns, "GROUP BY series"):
            sampled[row.series].append(row.fields)
    columns = {name: name for name in summed.values()}
    for row in history.select(SUMS_OF[measurement], tiers.RAW, hour_ns, columns):
        stored[row.series._replace(measurement=measurement)].append(row.fields)
    return {
        series: merge(SUMS_OF[measurement], parts) for series, parts in (stored | sampled).items()
    }


def _time_of(series: Series, hour_ns: int) -> int:
    """Returns a time in the hour's first minute that is the host's own, and the same each time.

    All hosts share the series of the users' sums, and only their times keep them apart.
    """
    return hour_ns + random.Random(series.host.name).randrange(MINUTE)


def _mark_series(gpu: Series) -> Series:
    return Series(gpu.name, SUMS, tuple(tag for tag in gpu.tags if tag[0] not in GPU_TAGS))


def _user_series(holder: Series) -> Series:
    tags = {key: value for key, value in holder.tags if key not in _DETAILED_TAGS}
    return Series(holder.name, USER_SUMS, tuple((tags | {"host": "*"}).items()))
