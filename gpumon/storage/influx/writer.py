"""Puts each batch into the spool, and sends the spool on a thread of its own."""

import contextlib
import random
import re
import threading
import time
from typing import TYPE_CHECKING

from gpumon.config.settings import Endpoint, Settings
from gpumon.model.catalogue import HOST
from gpumon.model.errors import Failure, WarnOnce, cause_of, log
from gpumon.model.points import Point
from gpumon.sampling.wakes import Wakes
from gpumon.storage.influx.lines import Encoder
from gpumon.storage.influx.spool import Spool, spool_folder
from gpumon.storage.store import Status, Store

if TYPE_CHECKING:
    from gpumon.storage.influx.delivery import Delivery
    from gpumon.storage.influx.server import Server

FIRST_BACKOFF, MAX_BACKOFF = 0.5, 10.0
ADOPT_SECONDS = 30
MAX_REASONS = 100
LONG_BACKLOG = 8  # segments


class InfluxWriter(Store):
    """The store for InfluxDB. `store` may wait for the disk, but never for the server."""

    def __init__(self, settings: Settings, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._encoder = Encoder(settings.labels, settings.legacy_fields)
        self._spool = Spool(spool_folder(settings.state_folder, endpoint), settings.spool_limit)
        self._server: Server | None = None
        self._known_good_line: bytes | None = None
        self._stored = self._refused = self._attempts = 0
        self._counting = threading.Lock()
        self._second_sender: threading.Thread | None = None
        self._reasons: set[str] = set()
        self._outage = WarnOnce()
        self._fatal: str | None = None
        self._more, self._closing, self._closed = Wakes(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpumon-send", daemon=True)

    def store(self, points: list[Point]) -> None:
        self._spool.append([self._encoder.line(point) for point in points])
        if host := next((point for point in points if point.measurement == HOST), None):
            self._known_good_line = self._encoder.line(host).encode()

    def send(self) -> None:
        self._more.wake()
        if self._thread.ident is None and len(self._spool):
            # It starts late, so that its slow import does not delay the first sample.
            with contextlib.suppress(RuntimeError):  # no thread is free; the next call tries again
                self._thread.start()

    def close(self, deadline: float) -> None:
        self._closing.set()
        self.send()
        self._join(deadline)
        self._closed.set()
        if self._server:
            self._server.close()
            self._join(time.monotonic() + 0.1)
        self._spool.close()

    def _join(self, deadline: float) -> None:
        if self._thread.ident:
            self._thread.join(max(0, deadline - time.monotonic()))
        if self._second_sender and self._second_sender.ident:
            self._second_sender.join(max(0, deadline - time.monotonic()))

    def status(self) -> Status:
        return Status(
            repr(self._endpoint),
            self._stored,
            self._refused + self._spool.dropped,
            self._spool.size,
            self._outage.message or self._spool.problem,
            self._fatal,
        )

    def _run(self) -> None:
        from gpumon.storage.influx.delivery import Delivery
        from gpumon.storage.influx.retention import retention_of
        from gpumon.storage.influx.server import Server

        self._server = Server(self._endpoint)
        delivery = Delivery(self._server, retention_of(self._settings), self._refuse)
        backoff, adopt_at = FIRST_BACKOFF, 0.0
        while not self._closed.is_set():
            if time.monotonic() >= adopt_at:
                adopt_at = time.monotonic() + ADOPT_SECONDS
                self._spool.adopt()
                self._spool.audit()
            self._more.clear()
            is_last_try = self._closing.is_set()
            try:
                if self._send_newest(delivery):
                    backoff = FIRST_BACKOFF
                    self._start_second_sender(delivery)
                elif is_last_try:
                    return
                else:
                    self._more.wait()
            except Exception as error:  # whatever a server says, the backlog is kept
                self._note_failure(error)
                if is_last_try:
                    return
                # The jitter keeps all hosts of a fleet from retrying at the same moment.
                pause = backoff * random.SystemRandom().uniform(0.5, 1)
                self._closing.wait(max(pause, getattr(error, "wait", 0)))
                backoff = min(2 * backoff, MAX_BACKOFF)

    def _start_second_sender(self, delivery: "Delivery") -> None:
        """Starts a second sender for a long backlog: a server gives a request only one core."""

        def send_backlog() -> None:
            with contextlib.suppress(Exception):  # the main sender meets the same fault
                while len(self._spool) > LONG_BACKLOG and not self._closed.is_set():
                    self._send_newest(delivery)

        if len(self._spool) > LONG_BACKLOG and not (
            self._second_sender and self._second_sender.is_alive()
        ):
            self._second_sender = threading.Thread(
                target=send_backlog, name="gpumon-replay", daemon=True
            )
            self._second_sender.start()

    def _send_newest(self, delivery: "Delivery") -> bool:
        """Sends the newest segment, so that fresh points never wait behind a backlog."""
        if not (taken := self._spool.take()):
            return False
        segment, lines = taken
        try:
            if lines:
                self._attempts += 1
                stored = delivery.send(lines, self._known_good_line)
                with self._counting:
                    self._stored += stored
                self._outage.end(f"{self._endpoint.url} takes points again.")
            if not self._closed.is_set():
                self._spool.remove(segment)
        finally:
            self._spool.put_back(segment)
        return True

    def _note_failure(self, error: Exception) -> None:
        message = str(error) if isinstance(error, Failure) else f"Sending failed: {error!r}."
        if self._attempts == 1 and getattr(error, "status", None) == 401:
            self._fatal = message
        elif not self._closed.is_set() and not self._fatal:
            self._outage.begin(f"{message} Points wait in the spool meanwhile.", cause_of(error))
            log.debug("Sending failed: %s", message)

    def _refuse(self, lines: list[bytes], count: int, reason: str) -> None:
        with self._counting:
            self._refused += count
        path = self._spool.quarantine(lines)
        limit = re.search(r"max-(values-per-tag|series-per-database)", reason)
        kind = limit[0] if limit else re.sub(r"\d+|'.*'", "", reason)
        if kind not in self._reasons and len(self._reasons) < MAX_REASONS:
            self._reasons.add(kind)
            remedy = "For a type conflict, use another --series_name."
            if limit:
                remedy = (
                    f"New jobs count as unattributed until the server's {kind} is raised, or its"
                    ' index-version is "tsi1".'
                )
            log.warning(
                "The server refuses some points for good (%s). The others are stored, and a copy"
                " is in %s. %s",
                *(reason, path, remedy),
            )
