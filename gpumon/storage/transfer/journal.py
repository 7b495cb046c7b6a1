"""Keeps the ledger's points as they were sent, in a table of the history.

A point that is sent again overwrites itself. But a roll-up has another time than its points, and a
login that only writes cannot ask the server which of those points it has. The journal knows them.
"""

import json
import sqlite3
import zlib

from gpumon.model.points import Fields
from gpumon.storage.transfer.rows import Series

Ledger = dict[Series, dict[int, Fields]]  # one hour's points, by series and time


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("PRAGMA synchronous = FULL")  # a commit must survive a power cut
        database.execute(
            "CREATE TABLE IF NOT EXISTS transferred (time_ns INTEGER PRIMARY KEY, ledger BLOB)"
        )

    def load(self, hour_ns: int) -> Ledger:
        try:
            document = json.loads(zlib.decompress(packed)) if (packed := self._get(hour_ns)) else []
            return {
                Series(name, measurement, tuple(tags.items())): dict(points)
                for name, measurement, tags, points in document
            }
        except (zlib.error, ValueError) as error:
            raise sqlite3.DatabaseError(f"its table transferred is malformed ({error})") from None

    def save(self, hour_ns: int, ledger: Ledger) -> None:
        """The hour is on disk after the next `commit`."""
        document = [
            [series.name, series.measurement, dict(series.tags), list(points.items())]
            for series, points in ledger.items()
        ]
        packed = zlib.compress(json.dumps(document, separators=(",", ":")).encode())
        if packed != self._get(hour_ns):
            if not self._database.in_transaction:
                self._database.execute("BEGIN IMMEDIATE")
            self._database.execute("REPLACE INTO transferred VALUES (?, ?)", (hour_ns, packed))

    def commit(self) -> None:
        self._database.commit()

    def _get(self, hour_ns: int) -> bytes | None:
        query = "SELECT ledger FROM transferred WHERE time_ns = ?"
        found = self._database.execute(query, (hour_ns,)).fetchall()
        return found[0][0] if found else None
