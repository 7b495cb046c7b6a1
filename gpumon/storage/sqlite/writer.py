"""Writes the local history."""

import contextlib
import json
import math
import os
import sqlite3
import time
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from gpumon.model.errors import Failure, WarnOnce, log
from gpumon.model.periods import HOUR
from gpumon.model.points import Labels, Point, Tags
from gpumon.storage.sqlite.database import FILE_NAME, connect, remedy
from gpumon.storage.sqlite.upkeep import Upkeep, bucket_end
from gpumon.storage.store import Status, Store

UPKEEP_SHARE = 0.02  # of the time, while roll-ups are behind
MAX_UPKEEP_SECONDS = 2.0


@lru_cache(maxsize=256)
def _upsert(measurement: str, names: tuple[str, ...]) -> str:
    """As in InfluxDB, a point with the same series and time is merged into the stored one."""
    return (
        f"INSERT INTO {measurement} (time_ns, series, {', '.join(names)})"
        f" VALUES (?, ?{', ?' * len(names)}) ON CONFLICT (time_ns, series)"
        f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in names)}"
    )


class HistoryWriter(Store):
    """The local store. Without `limit`, it keeps the file's last limit, or takes the default."""

    def __init__(self, folder: Path, labels: Labels, limit: int | None) -> None:
        self._path = folder / FILE_NAME
        self._labels = labels
        self._limit = limit
        self._stored = self._dropped = 0
        self._file: int | None = None  # tells a removed file from a moved one
        self._upkeep: Upkeep
        self._upkeep_failing = WarnOnce()
        self._open()

    def store(self, points: list[Point]) -> None:
        if self._has_lost_the_file():
            self._open()
        try:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                self._insert(points)
        except sqlite3.Error as error:
            raise Failure(
                f"Cannot write the local history {self._path}: {error}.{remedy(error)}"
            ) from None
        self._stored += len(points)
        if points:
            seconds = UPKEEP_SHARE * (time.monotonic() - self._tidied_at)
            now_ns = max(point.time_ns for point in points)
            self.tidy(now_ns, min(seconds, MAX_UPKEEP_SECONDS), trusts_clock=False)

    def tidy(self, now_ns: int, seconds: float = math.inf, trusts_clock: bool = True) -> None:
        """Rolls up what is old by `now_ns`, and enforces the size limit."""
        try:
            self._upkeep.run(now_ns, seconds, trusts_clock)
        except sqlite3.Error as error:
            self._upkeep_failing.begin(
                f"Cannot roll up {self._path}: {error}. It grows meanwhile.", str(error)
            )
        else:
            self._upkeep_failing.end(f"Rolling up {self._path} again.")
        self._tidied_at = time.monotonic()

    def close(self, deadline: float) -> None:
        if not self._has_lost_the_file() and self._file is not None:
            self._database.close()
            os.close(self._file)
            self._file = None

    def status(self) -> Status:
        return Status(str(self._path), self._stored, self._dropped)

    def _open(self) -> None:
        try:
            self._database = connect(self._path)
            # Closing another descriptor of the file would drop SQLite's locks; this kind does not.
            self._file = os.open(self._path, os.O_PATH)
        except (OSError, sqlite3.Error) as error:
            raise Failure(
                f"Cannot open the local history {self._path}: {error}.{remedy(error)}"
            ) from None
        self._inodes = self._inodes_now()
        self._upkeep = Upkeep(self._database, self._limit)
        self._tidied_at = time.monotonic()

    def _inodes_now(self) -> list[int | None]:
        paths = (self._path, Path(f"{self._path}-wal"))
        return [path.stat().st_ino if os.path.exists(path) else None for path in paths]

    def _has_lost_the_file(self) -> bool:
        """Returns whether the file was removed or moved. SQLite would go on writing into it."""
        if self._file is None:
            return True
        if (inodes := self._inodes_now()) == self._inodes:
            return False
        with contextlib.suppress(sqlite3.Error):
            self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # a moved file gets all
        self._database.close()
        if not os.fstat(self._file).st_nlink:
            log.warning(
                "The local history %s was removed, with %d points of this recording. Starting a"
                " new one.",
                *(self._path, self._stored),
            )
            self._stored, self._dropped = 0, self._dropped + self._stored
        elif inodes[0] != self._inodes[0]:
            log.warning("The local history %s was moved away. Starting a new one.", self._path)
        os.close(self._file)
        self._file = None
        return True

    def _insert(self, points: list[Point]) -> None:
        newest = {point[:2]: point.time_ns for point in sorted(points, key=lambda p: p.time_ns)}
        ids = {key: self._series_id(*key, bucket_end(t, HOUR)) for key, t in newest.items()}
        rows = defaultdict(list)
        for measurement, tags, fields, time_ns in points:
            row = (time_ns, ids[measurement, tags], *fields.values())
            rows[measurement, tuple(fields)].append(row)
        for (measurement, names), values in rows.items():
            self._database.executemany(_upsert(measurement, names), values)

    def _series_id(self, measurement: str, tags: Tags, until_ns: int) -> int:
        """`until_ns` tells when the series can be deleted. It changes once an hour."""
        key = (self._labels.series, measurement, _as_json(self._labels.tags + tags))
        find = "SELECT id, until_ns FROM series WHERE name = ? AND measurement = ? AND tags = ?"
        if not (found := self._database.execute(find, key).fetchone()):
            add = "INSERT INTO series (name, measurement, tags, until_ns) VALUES (?, ?, ?, ?)"
            return int(self._database.execute(add, (*key, until_ns)).lastrowid or 0)
        if found[1] < until_ns:
            extend = "UPDATE series SET until_ns = ? WHERE id = ?"
            self._database.execute(extend, (until_ns, found[0]))
        return int(found[0])


@lru_cache(maxsize=4096)
def _as_json(tags: Tags) -> str:
    return json.dumps(dict(tags), sort_keys=True, ensure_ascii=False)
