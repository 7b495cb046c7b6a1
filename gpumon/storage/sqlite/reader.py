"""Reads the local history. SQLite does the sums, over all tiers."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpumon.model.catalogue import CATALOGUE, EVENT, GPU, TAGS
from gpumon.model.errors import Failure
from gpumon.model.periods import Period
from gpumon.model.points import Fields, Point, Tags
from gpumon.storage.reader import Reduce
from gpumon.storage.sqlite import tiers, writer
from gpumon.storage.sqlite.tiers import HOURS, MINUTES, RAW

_PARTS = {"sum": ("sum",), "mean": ("sum", "count"), "max": ("max",)}
_IN_PERIOD = "time_ns >= ? AND time_ns < ? AND +series IN temp.chosen"  # + keeps the scan by time


class HistoryReader:
    """A Reader. It sees the history as it was when it was opened, and a missing one as empty."""

    def __init__(self, folder: Path, series: str, host: str | None = None) -> None:
        path = folder / writer.FILE_NAME
        self.series, self.host, self.place = series, host, f"the local history {path}"
        self._tags: dict[int, dict[str, str]] = {}
        try:
            self._database = _open(path)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from None
        try:
            self._choose_series()
        except Failure:
            self.close()
            raise

    def reduce(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int = 0,
    ) -> list[Point]:
        parts = sorted(
            {(field, p) for function, field in wanted.values() for p in _PARTS[function]}
        )
        bucket = f"time_ns - time_ns % {step_ns}" if step_ns else str(period.start_ns)
        groups: defaultdict[tuple[Tags, int], dict[tuple[str, str], float]] = defaultdict(dict)
        for tier in tiers.tiers_of(measurement):
            columns = {field if tier is RAW else f"{field}_max" for field, _ in parts}
            rows = self._rows(
                f"SELECT series, {bucket}, {', '.join(tiers.reduction(tier, *p) for p in parts)}"
                f" FROM {tier.table(measurement)} WHERE {_IN_PERIOD}"
                f" AND coalesce({', '.join(columns)}, NULL) IS NOT NULL"
                f" GROUP BY 1{', 2' * bool(step_ns)}",
                *period,
            )
            for series, time_ns, *values in rows:
                totals = groups[self._named(series, by), time_ns]
                for part, value in _known(parts, values).items():
                    merge = max if part[1] == "max" else sum
                    totals[part] = merge((totals[part], value)) if part in totals else value
        return [
            Point(measurement, tags, _finished(wanted, totals), time_ns)
            for (tags, time_ns), totals in sorted(groups.items())
        ]

    def newest(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        rows = self._rows(
            f"SELECT series, max(time_ns), {', '.join(fields)} FROM {measurement}"
            f" WHERE {_IN_PERIOD} AND {fields[0]} IS NOT NULL GROUP BY series ORDER BY 2",
            *period,
        )
        points = (self._point(measurement, by, fields, row) for row in rows)
        return [point for _, point in sorted({point.tags: point for point in points}.items())]

    def events(self, period: Period, limit: int) -> list[Point]:
        fields = list(CATALOGUE[EVENT])
        rows = self._rows(
            f"SELECT series, time_ns, {', '.join(fields)} FROM {EVENT} WHERE {_IN_PERIOD}"
            " ORDER BY time_ns DESC LIMIT ?",
            *(*period, limit),
        )
        return [self._point(EVENT, ("host", *TAGS[EVENT]), fields, row) for row in rows][::-1]

    def extent(self, period: Period) -> Period | None:
        edges = [
            time_ns + length
            for tier in tiers.tiers_of(GPU)
            for order, length in (("ASC", 0), ("DESC", tier.bucket_ns or 1))
            for (time_ns,) in self._rows(
                f"SELECT time_ns FROM {tier.table(GPU)} WHERE {_IN_PERIOD}"
                f" ORDER BY time_ns {order} LIMIT 1",
                *period,
            )
        ]
        return Period(min(edges), max(edges)) if edges else None

    def bucket_ns(self, time_ns: int) -> int:
        for tier in (HOURS, MINUTES):
            start_ns = time_ns - time_ns % tier.bucket_ns
            query = f"SELECT 1 FROM {tier.table(GPU)} WHERE {_IN_PERIOD}"
            if list(self._rows(query, start_ns, start_ns + 1)):
                return tier.bucket_ns
        return 0

    def series_names(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT DISTINCT name FROM series ORDER BY 1")]

    def close(self) -> None:
        self._database.close()

    def _choose_series(self) -> None:
        for statement in ("BEGIN", "CREATE TEMP TABLE chosen (id INTEGER PRIMARY KEY)"):
            list(self._rows(statement))
        for number, text in self._rows("SELECT id, tags FROM series WHERE name = ?", self.series):
            if self.host in (None, (tags := json.loads(text))["host"]):
                self._tags[number] = tags
                list(self._rows("INSERT INTO temp.chosen VALUES (?)", number))

    def _rows(self, query: str, *parameters: object) -> Iterator[Any]:
        try:
            yield from self._database.execute(query, parameters)
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def _named(self, series: int, by: Sequence[str]) -> Tags:
        tags = self._tags[series]
        return tuple((key, tags[key]) for key in by if key in tags)

    def _point(self, measurement: str, by: Sequence[str], fields: Sequence[str], row: Any) -> Point:
        series, time_ns, *values = row
        return Point(measurement, self._named(series, by), _known(fields, values), time_ns)

    def _failure(self, error: Exception) -> Failure:
        return Failure(f"Cannot read {self.place}: {error}.{writer.remedy(error)}")


def _open(path: Path) -> sqlite3.Connection:
    if path.exists():
        uri = f"{path.absolute().as_uri()}?mode=ro"
        database = sqlite3.connect(uri, writer.BUSY_SECONDS, isolation_level=None, uri=True)
        try:
            if writer.check_version(database, path):
                return database
        except BaseException:
            database.close()
            raise
        database.close()  # a writer is only just creating it
    empty = sqlite3.connect(":memory:", isolation_level=None)
    tiers.create_tables(empty)
    return empty


def _known(names: Sequence[Any], values: Sequence[Any]) -> dict[Any, Any]:
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}


def _finished(wanted: Mapping[str, Reduce], totals: Mapping[tuple[str, str], float]) -> Fields:
    fields = {}
    for name, (function, field) in wanted.items():
        if (value := totals.get((field, _PARTS[function][0]))) is not None:
            fields[name] = value / totals[field, "count"] if function == "mean" else value
    return fields
