"""The local history: an SQLite file that several processes can write and read at once."""

import json
import sqlite3
import time
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from gpumon.catalogue import CATALOGUE, STORED
from gpumon.errors import Failure
from gpumon.metrics import Labels, Point, Tags
from gpumon.sinks.batcher import Status

FILE_NAME = "history.sqlite"
FORMAT_VERSION = 1
BUSY_SECONDS = 3
_COLUMN_TYPES = {int: "INTEGER", float: "REAL", str: "TEXT"}


def connect(path: Path) -> sqlite3.Connection:
    """Opens a history for writing, and brings its tables up to date."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = sqlite3.connect(path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        check_version(database, path)
        _use_wal(database)
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA cache_size = -512")
        with database:
            database.execute("BEGIN IMMEDIATE")
            _create_tables(database)
    except BaseException:
        database.close()
        raise
    return database


def check_version(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise Failure(
            f"{path} has format {version}, from a newer gpumon. Upgrade, or use another"
            " --state_dir."
        )


def _use_wal(database: sqlite3.Connection) -> None:
    # This switch does not wait for a lock as other statements do, and a new file may be contended.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            database.execute("PRAGMA auto_vacuum = INCREMENTAL")
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _create_tables(database: sqlite3.Connection) -> None:
    """Each measurement has a table with a column for each field. `tier` 0 holds raw points."""
    database.execute(
        "CREATE TABLE IF NOT EXISTS series (id INTEGER PRIMARY KEY, name TEXT NOT NULL,"
        " measurement TEXT NOT NULL, tags TEXT NOT NULL, UNIQUE (name, measurement, tags))"
    )
    for measurement in STORED:
        database.execute(
            f"CREATE TABLE IF NOT EXISTS {measurement} (tier INTEGER NOT NULL DEFAULT 0,"
            " time_ns INTEGER NOT NULL, series INTEGER NOT NULL,"
            " PRIMARY KEY (tier, time_ns, series)) WITHOUT ROWID"
        )
        present = {row[1] for row in database.execute(f"PRAGMA table_info({measurement})")}
        for name, metric in CATALOGUE[measurement].items():
            if name not in present:
                column = f"{name} {_COLUMN_TYPES[metric.type]}"
                database.execute(f"ALTER TABLE {measurement} ADD COLUMN {column}")
    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


@lru_cache(maxsize=256)
def _upsert(measurement: str, names: tuple[str, ...]) -> str:
    """As in InfluxDB, a point with the same series and time is merged into the stored one."""
    return (
        f"INSERT INTO {measurement} (time_ns, series, {', '.join(names)})"
        f" VALUES (?, ?{', ?' * len(names)}) ON CONFLICT (tier, time_ns, series)"
        f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in names)}"
    )


class History:
    """A store."""

    def __init__(self, folder: Path, labels: Labels, limit: int) -> None:
        self._path = folder / FILE_NAME
        self._limit = limit
        self._labels = labels
        self._stored = 0
        try:
            self._database = connect(self._path)
        except (OSError, sqlite3.Error) as error:
            raise Failure(
                f"Cannot open the local history {self._path}: {error}."
                " Move it aside, or use another --state_dir."
            ) from None

    def store(self, points: list[Point]) -> None:
        try:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                self._insert(points)
        except sqlite3.Error as error:
            raise Failure(f"Cannot write the local history {self._path}: {error}.") from None
        self._stored += len(points)

    def close(self, deadline: float) -> None:
        self._database.close()

    def status(self) -> Status:
        return Status(str(self._path), self._stored)

    def _insert(self, points: list[Point]) -> None:
        ids = {key: self._series_id(*key) for key in {point[:2] for point in points}}
        rows = defaultdict(list)
        for measurement, tags, fields, time_ns in points:
            row = (time_ns, ids[measurement, tags], *fields.values())
            rows[measurement, tuple(fields)].append(row)
        for (measurement, names), values in rows.items():
            self._database.executemany(_upsert(measurement, names), values)

    def _series_id(self, measurement: str, tags: Tags) -> int:
        key = (self._labels.series, measurement, _as_json(self._labels.tags + tags))
        find = "SELECT id FROM series WHERE name = ? AND measurement = ? AND tags = ?"
        if found := self._database.execute(find, key).fetchone():
            return int(found[0])
        add = "INSERT INTO series (name, measurement, tags) VALUES (?, ?, ?)"
        return int(self._database.execute(add, key).lastrowid or 0)


@lru_cache(maxsize=4096)
def _as_json(tags: Tags) -> str:
    return json.dumps(dict(tags), sort_keys=True, ensure_ascii=False)
