"""Turns one hour of a history's tiers into ledger points that a server can store.

A roll-up becomes one point in its bucket's last nanosecond. So a period includes the bucket that
holds its start and not the bucket that holds its end, as it does in the history.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpumon.model.catalogue import CATALOGUE, GPU, PROCESS, SUMMED, SUMS_OF
from gpumon.model.metric import AMOUNT
from gpumon.model.points import Fields
from gpumon.storage.sqlite.tiers import HOURS, MINUTES, RAW, Tier, reduction, tiers_of
from gpumon.storage.sqlite.upkeep import bucket_end
from gpumon.storage.transfer.journal import Ledger
from gpumon.storage.transfer.rows import HistoryRows, Host, Row, Series

ROUNDING = 1e-9  # the share of a sum by which another order of adding can change it
AMOUNTS = {
    measurement: [name for name, row in CATALOGUE[measurement].items() if row.kind is AMOUNT]
    for measurement in (GPU, PROCESS)
}
# The readings of which a report gives the highest. No other reading of a roll-up is sent.
_PEAKS = {
    measurement: [field for function, field in summed if function == "max"]
    for measurement, summed in SUMMED.items()
}


def add_hour(ledger: Ledger, history: HistoryRows, hour_ns: int) -> None:
    """Adds what the history has of the hour to `ledger`, which has the points sent earlier."""
    hosts_with_ledger = _hosts_with_ledger(history, hour_ns)
    for measurement, amounts in AMOUNTS.items():
        columns = {name: name for name in (*amounts, *_PEAKS[measurement])}
        booked = f"AND coalesce({', '.join(amounts)}) IS NOT NULL"
        raw = _by_series(history.select(measurement, RAW, hour_ns, columns, booked))
        minutes = _by_series(_roll_ups(history, measurement, MINUTES, hour_ns))
        hours = _by_series(_roll_ups(history, measurement, HOURS, hour_ns))
        # At its size limit, a history keeps only the hourly sums of its oldest hours.
        for row in _hourly_sums(history, measurement, hour_ns):
            if row.series.host not in hosts_with_ledger:
                hours[row.series].append(row)
        for series in dict.fromkeys([*raw, *minutes, *hours]):
            points = ledger.setdefault(series, {})
            points.update((row.time_ns, row.fields) for row in raw[series])
            tier = HOURS if hours[series] else MINUTES
            # Roll-ups go step by step, so a bucket can still have rows in a finer tier.
            buckets = _by_bucket([*hours[series], *minutes[series]], tier)
            for last_ns, rows_of_bucket in _by_bucket(raw[series], tier).items():
                if last_ns in buckets:
                    buckets[last_ns] += rows_of_bucket
            _add_buckets(points, buckets, measurement, tier)


def merge(measurement: str, parts: Iterable[Fields]) -> Fields:
    """Adds up the amounts, and keeps the highest value of each other field."""
    rows, merged = CATALOGUE[measurement], dict[str, float]()
    for fields in parts:
        for name, value in fields.items():
            if name not in merged:
                merged[name] = value
            elif rows[name].kind is AMOUNT:
                merged[name] += value
            else:
                merged[name] = max(merged[name], value)
    return merged


def _add_buckets(
    points: dict[int, Fields], buckets: dict[int, list[Fields]], measurement: str, tier: Tier
) -> None:
    """Gives each bucket's point the amounts that the other points in that bucket do not have."""
    others = defaultdict(list)
    for time_ns, fields in points.items():
        if time_ns != (last_ns := _last_ns(time_ns, tier)):
            others[last_ns].append(fields)
    for last_ns, parts in buckets.items():
        whole, sent = merge(measurement, parts), merge(measurement, others[last_ns])
        rest = {
            name: whole[name] - sent.get(name, 0) for name in AMOUNTS[measurement] if name in whole
        }
        if not sent or any(rest[name] > ROUNDING * whole[name] for name in rest):
            point = whole | {name: max(0, value) for name, value in rest.items()}
            earlier = points.get(last_ns, {})  # a history that has lost rows takes nothing back
            highest = {name: max(earlier[name], point[name]) for name in earlier.keys() & point}
            points[last_ns] = earlier | point | highest


def _hosts_with_ledger(history: HistoryRows, hour_ns: int) -> set[Host]:
    hosts = set()
    for tier in tiers_of(GPU):
        columns = {"seconds": reduction(tier, "interval_seconds", "sum")}
        boards = history.select(GPU, tier, hour_ns, columns, "GROUP BY series")
        hosts |= {board.series.host for board in boards}
    return hosts


def _roll_ups(history: HistoryRows, measurement: str, tier: Tier, hour_ns: int) -> Iterator[Row]:
    columns = {name: tier.column(name, "sum") for name in AMOUNTS[measurement]}
    columns |= {name: tier.column(name, "max") for name in _PEAKS[measurement]}
    return history.select(measurement, tier, hour_ns, columns)


def _hourly_sums(history: HistoryRows, measurement: str, hour_ns: int) -> Iterator[Row]:
    """Yields the hourly sums as if they were roll-ups of the measurement."""
    columns = {
        field: row.name
        for (function, field), row in SUMMED[measurement].items()
        if function == "max" or field in AMOUNTS[measurement]
    }
    for row in history.select(SUMS_OF[measurement], RAW, hour_ns, columns):
        yield row._replace(series=row.series._replace(measurement=measurement))


def _by_series(rows: Iterable[Row]) -> defaultdict[Series, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.series].append(row)
    return groups


def _by_bucket(rows: Iterable[Row], tier: Tier) -> dict[int, list[Fields]]:
    groups = defaultdict(list)
    for row in rows:
        groups[_last_ns(row.time_ns, tier)].append(row.fields)
    return groups


def _last_ns(time_ns: int, tier: Tier) -> int:
    return bucket_end(time_ns, tier.bucket_ns) - 1
