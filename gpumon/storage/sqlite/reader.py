"""Reads the local history. SQLite computes the aggregates over all tiers."""

import contextlib
import copy
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from gpumon.model.catalogue import CATALOGUE, GPU
from gpumon.model.errors import Failure
from gpumon.model.periods import Period
from gpumon.model.points import Fields, Point, Tags
from gpumon.storage.reader import Reader, Reduce, parts_of
from gpumon.storage.sqlite import tiers
from gpumon.storage.sqlite.database import (
    FILE_NAME,
    connect_to_read,
    must_read_without_locks,
    remedy,
)
from gpumon.storage.sqlite.tiers import HOURS, MINUTES, RAW, Tier

_TAGS_SQL = "(SELECT tags FROM series WHERE id = point.series)"
_LIST_SQL = "(SELECT value FROM json_each(?))"


class HistoryReader(Reader):
    """A reader that opens the file for each call or snapshot, so that threads share nothing."""

    def __init__(self, folder: Path, series: str) -> None:
        self._path = folder / FILE_NAME
        self._database: sqlite3.Connection | None = None  # set only in a snapshot
        super().__init__(series, f"the local history {self._path}")

    @contextlib.contextmanager
    def snapshot(self) -> Iterator["HistoryReader"]:
        if self._database:
            yield self
            return
        view = copy.copy(self)
        try:
            modified_before = self._modified_ns() if must_read_without_locks(self._path) else None
            view._database = connect_to_read(self._path)
        except (OSError, sqlite3.Error) as error:
            raise self._failure(error) from None
        if self.deadline is not None:
            view._database.set_progress_handler(self.is_overdue, 100_000)
        with contextlib.closing(view._database):
            yield view
        if modified_before not in (None, self._modified_ns()):
            raise Failure(f"A daemon began to write {self.place} while it was read. Try again.")

    def why_not(self, measurement: str, wanted: Reduce, period: Period) -> str | None:
        if reason := super().why_not(measurement, wanted, period):
            return reason
        kept = CATALOGUE[measurement][wanted.field].roll_up.functions
        if all(part.function in kept for part in parts_of(wanted)):
            return None
        rolled_up = tiers.tiers_of(measurement)[1:]
        if not any(self._edge_ns(measurement, tier, period) is not None for tier in rolled_up):
            return None
        return (
            f"Part of this period is rolled up in {self.place}, which then keeps only the"
            f" {', '.join(kept)} of {wanted.field}. Ask for that, or for a more recent period."
        )

    def newest(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        columns = self._columns_or_null(measurement, fields)
        rows = self._select(
            [_TAGS_SQL, "max(time_ns)", *columns],
            *(measurement, RAW, period),
            f"AND {columns[0]} IS NOT NULL GROUP BY series ORDER BY 2",
        )
        points = (_point(measurement, by, fields, row) for row in rows)
        return [point for _, point in sorted({point.tags: point for point in points}.items())]

    def rows(
        self, measurement: str, tags: Sequence[str], fields: Sequence[str], period: Period
    ) -> Iterator[Point]:
        columns = [_TAGS_SQL, "time_ns", *self._columns_or_null(measurement, fields)]
        for row in self._select(columns, measurement, RAW, period, ""):
            if (point := _point(measurement, tags, fields, row)).fields:
                yield point

    def extent(self, period: Period) -> Period | None:
        with self.snapshot() as reader:
            edges = [
                time_ns + length
                for tier in tiers.tiers_of(GPU)
                for order, length in (("ASC", 0), ("DESC", tier.bucket_ns or 1))
                if (time_ns := reader._edge_ns(GPU, tier, period, order)) is not None
            ]
        return Period(min(edges), max(edges)) if edges else None

    def bucket_ns(self, time_ns: int) -> int:
        for tier in (HOURS, MINUTES):
            start_ns = time_ns - time_ns % tier.bucket_ns
            if self._edge_ns(GPU, tier, Period(start_ns, start_ns + 1)) is not None:
                return tier.bucket_ns
        return 0

    def series_names(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT DISTINCT name FROM series ORDER BY 1")]

    def close(self) -> None:
        pass

    def tag_names(self, measurement: str) -> list[str]:
        condition, parameters = self._series_condition(measurement, 0)
        query = f"SELECT DISTINCT key FROM series, json_each(tags) WHERE {condition} ORDER BY 1"
        return [name for (name,) in self._rows(query, *parameters)]

    def tag_values(self, measurement: str, tag: str, period: Period) -> list[str]:
        condition, parameters = self._series_condition(measurement, period.start_ns)
        query = f"SELECT DISTINCT value FROM series, json_each(tags) WHERE {condition} AND key = ?"
        return sorted(value for (value,) in self._rows(query, *parameters, tag))

    def _parts(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> Iterator[Point]:
        bucket = str(period.start_ns)
        if step_ns:
            bucket = f"time_ns - (time_ns - {self.step_origin_ns % step_ns}) % {step_ns}"
        grouping = "GROUP BY series, 2" if step_ns else "GROUP BY series"
        for tier in tiers.tiers_of(measurement):
            present = self._columns(tier.table(measurement))
            parts = {
                n: (f, how) for n, (how, f) in wanted.items() if tier.column(f, how) in present
            }
            if not parts:
                continue
            columns = {tier.column(*part) for part in parts.values()}
            rows = self._select(
                [_TAGS_SQL, bucket, *(tiers.reduction(tier, *part) for part in parts.values())],
                *(measurement, tier, period),
                f"AND coalesce({', '.join(columns)}, NULL) IS NOT NULL {grouping}",
            )
            yield from (_point(measurement, by, list(parts), row) for row in rows)

    def _page(
        self,
        measurement: str,
        tags: Sequence[str],
        period: Period,
        limit: int,
        is_newest_first: bool = False,
    ) -> list[Point]:
        fields = list(CATALOGUE[measurement])
        columns = [_TAGS_SQL, "time_ns", *self._columns_or_null(measurement, fields)]
        clause = f"ORDER BY time_ns {'DESC' if is_newest_first else 'ASC'} LIMIT {limit:d}"
        rows = self._select(columns, measurement, RAW, period, clause)
        return [_point(measurement, tags, fields, row) for row in rows]

    def _edge_ns(
        self, measurement: str, tier: Tier, period: Period, order: str = "ASC"
    ) -> int | None:
        """Returns the time of the tier's first row in the period, or its last with `DESC`."""
        clause = f"ORDER BY time_ns {order} LIMIT 1"
        rows = list(self._select(["time_ns"], measurement, tier, period, clause))
        return int(rows[0][0]) if rows else None

    def _select(
        self, columns: Sequence[str], measurement: str, tier: Tier, period: Period, clause: str
    ) -> Iterator[Any]:
        if not (present := self._columns(tier.table(measurement))) or self.texts.keys() - present:
            return iter(())  # an older release's file lacks the table or the field
        clause = "".join(f"AND {field} IN {_LIST_SQL} " for field in self.texts) + clause
        condition, parameters = self._series_condition(measurement, period.start_ns)
        return self._rows(
            f"SELECT {', '.join(columns)} FROM {tier.table(measurement)} point"
            # The + stops SQLite from using an index on series, so it scans in order of time.
            " WHERE time_ns >= ? AND time_ns < ?"
            f" AND +series IN (SELECT id FROM series WHERE {condition}) {clause}",
            *(*period, *parameters, *(json.dumps(list(each)) for each in self.texts.values())),
        )

    def _series_condition(self, measurement: str, since_ns: int) -> tuple[str, list[object]]:
        """Returns an SQL condition on the table `series`, and the condition's parameters."""
        condition = "name = ? AND measurement = ? AND until_ns > ?"
        parameters: list[object] = [self.series, measurement, since_ns]
        for tag, values in self.filters.items():
            condition += (
                " AND EXISTS (SELECT 1 FROM json_each(tags) tag"
                f" WHERE tag.key = ? AND tag.value IN {_LIST_SQL})"
            )
            parameters += [tag, json.dumps(list(values))]
        return condition, parameters

    def _columns(self, table: str) -> set[str]:
        return {row[1] for row in self._rows(f"PRAGMA table_info({table})")}

    def _columns_or_null(self, table: str, fields: Sequence[str]) -> list[str]:
        """Returns each field's column, or NULL where an older release's file lacks the field."""
        present = self._columns(table)
        return [name if name in present else "NULL" for name in fields]

    def _rows(self, query: str, *parameters: object) -> Iterator[Any]:
        with self.snapshot() as reader:
            assert reader._database
            try:
                yield from reader._database.execute(query, parameters)
            except sqlite3.Error as error:
                raise self._failure(error) from None

    def _modified_ns(self) -> int | None:
        with contextlib.suppress(OSError):
            return self._path.stat().st_mtime_ns
        return None

    def _failure(self, error: Exception) -> Failure:
        return Failure(f"Cannot read {self.place}: {error}.{remedy(error)}")


@lru_cache(maxsize=4096)
def _pick_tags(stored: str, by: tuple[str, ...]) -> Tags:
    tags = json.loads(stored)
    return tuple((key, tags[key]) for key in by if key in tags)


def _point(measurement: str, by: Sequence[str], fields: Sequence[str], row: Any) -> Point:
    tags, time_ns, *values = row
    return Point(measurement, _pick_tags(tags, tuple(by)), _without_nulls(fields, values), time_ns)


def _without_nulls(names: Sequence[str], values: Sequence[Any]) -> Fields:
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}
