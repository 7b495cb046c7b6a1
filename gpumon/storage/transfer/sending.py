"""Sends the points of a local history in batches, and counts those that the server refuses."""

import contextlib
import sqlite3
import time
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from gpumon.config.settings import Endpoint, Settings
from gpumon.model.errors import Failure, UsageError
from gpumon.model.points import Labels, Point
from gpumon.storage.influx.client import NetworkFault
from gpumon.storage.influx.delivery import Delivery
from gpumon.storage.influx.lines import Encoder
from gpumon.storage.influx.server import Server
from gpumon.storage.sqlite.database import FILE_NAME, connect, connect_to_read, remedy
from gpumon.storage.transfer.journal import Journal
from gpumon.storage.transfer.open_jobs import hand_over_open_jobs
from gpumon.storage.transfer.points import history_points
from gpumon.storage.transfer.rows import HistoryRows, Row

BATCH_LINES = 5000
TIMEOUT_SECONDS = 60
RETRY_SECONDS = (1, 4, 15)
_BUSY_SERVER = (NetworkFault.TIMEOUT, 429, 500, 502, 503, 504)


class PointsRefused(Failure):
    """The server has stored all points but `refused`, which it will not take as it is set up."""

    def __init__(self, message: str, stored: int, refused: int) -> None:
        super().__init__(message)
        self.stored, self.refused = stored, refused


def send_history(history_folder: Path, settings: Settings) -> int:
    """Sends every series name and host of a local history to the server of the settings.

    Returns the number of points that were sent, or raises Failure. The login only needs to write.
    Sending a history again, whole or in part, changes no total on the server.
    """
    if not (endpoint := settings.endpoint):
        raise UsageError("There is no server to send the local history to. Give --host.")
    path = history_folder / FILE_NAME
    try:
        if not path.exists():
            return 0
        with (
            contextlib.closing(connect(path)) as database,
            contextlib.closing(connect_to_read(path)) as snapshot,
            contextlib.closing(Server(endpoint, TIMEOUT_SECONDS)) as server,
        ):
            journal, sender = Journal(database), _Sender(server)
            for batch in _batches(history_points(HistoryRows(snapshot), journal, time.time_ns())):
                journal.commit()  # the server must never have a point that the journal lacks
                sender.send(batch)
        hand_over_open_jobs(history_folder, settings)
    except (OSError, sqlite3.Error) as error:
        raise Failure(f"Cannot send the local history {path}: {error}.{remedy(error)}") from None
    if sender.refused:
        raise _refusal(path, endpoint, sender)
    return sender.stored


def _batches(rows: Iterable[Row]) -> Iterator[list[bytes]]:
    # Each row has all its tags. No legacy tag is added, since it would make a second series.
    encoder = cache(lambda name: Encoder(Labels(name, ())))
    lines = (
        encoder(series.name).line(Point(series.measurement, series.tags, fields, time_ns)).encode()
        for series, time_ns, fields in rows
    )
    try:
        while batch := list(islice(lines, BATCH_LINES)):
            yield batch
    except TypeError as error:  # SQLite lets a column hold a value of any type
        raise sqlite3.DatabaseError(f"a value has the wrong type ({error})") from error


class _Sender:
    """Delivers batches, and waits a little for a busy server."""

    def __init__(self, server: Server) -> None:
        self.stored = self.refused = 0
        self.first_reason = ""
        self._delivery = Delivery(server, None, self._refuse)
        self._sound_line: bytes | None = None

    def send(self, lines: list[bytes]) -> None:
        for pause in (*RETRY_SECONDS, None):
            try:
                stored = self._delivery.send(lines, self._sound_line)
                break
            except Failure as error:
                if pause is None or error.cause not in _BUSY_SERVER:
                    raise
                time.sleep(pause)
        self.stored += stored
        if stored == len(lines):
            self._sound_line = lines[-1]

    def _refuse(self, _lines: list[bytes], count: int, reason: str) -> None:
        self.refused += count
        self.first_reason = self.first_reason or reason


def _refusal(path: Path, endpoint: Endpoint, sender: _Sender) -> PointsRefused:
    return PointsRefused(
        f"{endpoint!r} stored {sender.stored:,} points of the local history, and refused"
        f" {sender.refused:,} ({sender.first_reason}). They are still in {path}. Have an admin"
        " raise the retention or the limit, or remove the conflicting field, and send it again.",
        sender.stored,
        sender.refused,
    )
