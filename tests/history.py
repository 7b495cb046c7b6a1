"""Reads raw points back from a local history, without the product's own reader."""

import contextlib
import json
import os
import sqlite3
from pathlib import Path


def stored(measurement, folder=None):
    """Rows of tags and fields, oldest first. By default, from the test's own state folder."""
    paths = list(Path(folder or os.environ["XDG_STATE_HOME"]).rglob("history.sqlite"))
    if not paths:
        return []
    with contextlib.closing(sqlite3.connect(paths[0], timeout=30)) as database:
        database.row_factory = sqlite3.Row
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'agent'").fetchone():
            return []
        rows = database.execute(
            f"SELECT series.name AS series_name, series.tags, point.* FROM {measurement} point"
            " JOIN series ON series.id = point.series ORDER BY time_ns, series.tags"
        ).fetchall()
    return [
        json.loads(row["tags"]) | {k: v for k, v in dict(row).items() if v is not None}
        for row in rows
    ]


def events(kind, folder=None):
    return [row for row in stored("event", folder) if row["kind"] == kind]
