"""Reads the rows of a local history by the hour, for all its series names and hosts."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from gpumon.model.catalogue import CATALOGUE, STORED
from gpumon.model.periods import HOUR
from gpumon.model.points import Fields, Tags
from gpumon.storage.sqlite import tiers
from gpumon.storage.sqlite.tiers import RAW, Tier


class Host(NamedTuple):
    series_name: str
    name: str


class Series(NamedTuple):
    name: str
    measurement: str
    tags: Tags  # sorted, with `host` and the user's own tags

    @property
    def host(self) -> Host:
        return Host(self.name, dict(self.tags).get("host", ""))


class Row(NamedTuple):
    series: Series
    time_ns: int
    fields: Fields


class HistoryRows:
    """Reads one snapshot of a history whose tables are up to date."""

    def __init__(self, snapshot: sqlite3.Connection) -> None:
        self._snapshot = snapshot
        self._series = lru_cache(maxsize=4096)(self._read_series)

    def hours(self) -> Iterator[int]:
        """Yields the start of each hour that has a row, oldest first."""
        tables = [tier.table(each) for each in STORED for tier in tiers.tiers_of(each)]
        start_ns = 0
        while times := [
            time_ns
            for table in tables
            if (time_ns := tiers.oldest_ns(self._snapshot, table, start_ns)) is not None
        ]:
            yield (hour_ns := min(times) // HOUR * HOUR)
            start_ns = hour_ns + HOUR

    def raw(self, measurement: str, hour_ns: int) -> Iterator[Row]:
        """Yields the hour's points that are not rolled up."""
        return self.select(measurement, RAW, hour_ns, {n: n for n in CATALOGUE[measurement]})

    def select(
        self,
        measurement: str,
        tier: Tier,
        hour_ns: int,
        columns: Mapping[str, str],
        clause: str = "",
    ) -> Iterator[Row]:
        """Yields a tier's rows in the hour that have a value. `columns` has each field's SQL."""
        query = (
            f"SELECT series, time_ns, {', '.join(columns.values())} FROM {tier.table(measurement)}"
            f" WHERE time_ns >= ? AND time_ns < ? {clause}"
        )
        for series, time_ns, *values in self._snapshot.execute(query, (hour_ns, hour_ns + HOUR)):
            if fields := {n: v for n, v in zip(columns, values, strict=True) if v is not None}:
                yield Row(self._series(series), time_ns, fields)

    def series_names(self) -> set[str]:
        return {name for (name,) in self._snapshot.execute("SELECT DISTINCT name FROM series")}

    def series_ends_ns(self, measurement: str) -> dict[Series, int]:
        """Returns the end of each series's last hour."""
        query = "SELECT id, until_ns FROM series WHERE measurement = ?"
        found = self._snapshot.execute(query, (measurement,)).fetchall()
        return {self._series(number): until_ns for number, until_ns in found}

    def _read_series(self, number: int) -> Series:
        query = "SELECT name, measurement, tags FROM series WHERE id = ?"
        try:
            name, measurement, tags = self._snapshot.execute(query, (number,)).fetchone()
            return Series(name, measurement, tuple(sorted({**json.loads(tags)}.items())))
        except (TypeError, ValueError):
            raise sqlite3.DatabaseError(f"series {number} is missing or malformed") from None
