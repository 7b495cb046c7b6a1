"""Writes one batch of lines to a server, and acts on each kind of reply."""

import re
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto

from gpumon.model.errors import Failure, log
from gpumon.storage.influx import admin
from gpumon.storage.influx.client import NetworkFault, Reply, Unreachable
from gpumon.storage.influx.retention import Retention
from gpumon.storage.influx.server import GATEWAY_STATUSES, Server
from gpumon.storage.influx.texts import text_lines

MAX_RETRY_AFTER = 60  # seconds
SMALL_BATCH = 200  # lines; if a server hangs up on so few, their size is not the cause
_NOT_FROM_THE_STORE = (401, 429, *GATEWAY_STATUSES)  # such a reply to a probe tells nothing
_BAD_CONTENT = re.compile(rb"pars(e|ing)|type conflict|invalid column|partial write")
_SERIES_LIMIT = re.compile(rb"max-(values-per-tag|series-per-database)")
_REMEDIES = {
    403: "Give this user the right to write to the database.",
    404: "Check the URL's path.",
    200: "Only 204 confirms a write: check the URL, and any proxy on the way.",
}

Refusal = tuple[list[bytes], int, str]  # the lines, the number of lost points, and the reason


class Outcome(Enum):
    STORED = auto()
    PARTLY_STORED = auto()
    TOO_LARGE = auto()
    REFUSED = auto()  # nothing was stored, perhaps because of one line
    TRY_LATER = auto()


class TryLater(Failure):
    """The server did not take a batch. `wait` is the pause in seconds that the server asks for."""

    def __init__(self, message: str, status: int, wait: float = 0) -> None:
        super().__init__(message, cause=status)
        self.status, self.wait = status, wait


class CannotCreateDatabase(TryLater):
    """The database is missing, and gpumon could not create it."""


def classify(reply: Reply) -> Outcome:
    status, body = reply.status, reply.body.lower()
    if status == 204:
        return Outcome.STORED
    if status == 413 or (status == 400 and b"too big data size" in body):
        return Outcome.TOO_LARGE
    if status in (400, 422) or (status == 500 and _BAD_CONTENT.search(body)):
        # With InfluxDB 3's "partial write of line protocol", the other lines may not be stored.
        is_partial = b"partial write:" in body or b"partial write error" in body
        return Outcome.PARTLY_STORED if is_partial else Outcome.REFUSED
    return Outcome.TRY_LATER


class Delivery:
    """Writes batches, creates a missing database, and sets the retention.

    `refuse` is called with lines that the server will never take, the number of points that are
    lost, and the reason.
    """

    def __init__(
        self,
        server: Server,
        retention: Retention | None,
        refuse: Callable[[list[bytes], int, str], None],
    ) -> None:
        self._server = server
        self._retention = retention
        self._retention_is_set = False
        self._on_refusal = refuse
        self._is_victoria: bool | None = None  # None until a reply or the probe has shown it

    def send(self, lines: list[bytes], sound_line: bytes | None) -> int:
        """Returns how many lines were stored. Raises Failure if the batch must be kept.

        A refused batch is split until the bad lines are found. `sound_line` is a line known to be
        valid. If the server refuses that line too, the fault is the server's, and nothing is
        dropped.
        """
        self._set_retention()
        refusals = self._write_in_parts(lines, sound_line)
        # VictoriaMetrics stores text as 0, so the texts are sent again as labels.
        if self._needs_texts(lines):
            refused_texts = self._write_in_parts(text_lines(lines), None, server_works=True)
            refusals += [(texts, 0, reason) for texts, _, reason in refused_texts]
        for refusal in refusals:  # not earlier: a retry of the batch would count them twice
            self._on_refusal(*refusal)
        return len(lines) - sum(count for _, count, _ in refusals)

    def _write_in_parts(
        self, lines: list[bytes], sound_line: bytes | None, server_works: bool = False
    ) -> list[Refusal]:
        refusals: list[Refusal] = []
        parts = [lines] if lines else []
        while parts:
            part = parts.pop()
            reply = self._write(part)
            outcome = classify(reply)
            if outcome is Outcome.STORED:
                server_works = True
            elif _SERIES_LIMIT.search(reply.body) and len(groups := _by_measurement(part)) > 1:
                parts += groups  # InfluxDB 1.6 can also discard valid points of such a batch
            elif outcome is Outcome.PARTLY_STORED:
                refusals.append((part, _count_dropped(reply, part), self._server.explain(reply)))
            elif outcome is Outcome.TRY_LATER:
                raise self._try_later_error(reply)
            else:
                if not server_works and (outcome is Outcome.REFUSED or len(part) == 1):
                    if not sound_line or self._write([sound_line]).status != 204:
                        raise self._try_later_error(reply)
                    server_works = True
                if len(part) == 1:
                    refusals.append((part, 1, self._server.explain(reply)))
                else:
                    parts += [part[len(part) // 2 :], part[: len(part) // 2]]
        return refusals

    def _needs_texts(self, lines: list[bytes]) -> bool:
        """Tells whether these lines may have texts, and the server is VictoriaMetrics."""
        if self._is_victoria is False or not any(b'="' in line for line in lines):
            return False
        if self._is_victoria is None:
            if (reply := admin.probe_write_path(self._server)).status in _NOT_FROM_THE_STORE:
                raise self._try_later_error(reply)
            self._is_victoria = admin.is_victorias_answer_to_probe(reply)
        return self._is_victoria

    def _write(self, lines: list[bytes]) -> Reply:
        try:
            reply = self._server.write(lines)
        except Unreachable as error:
            if error.cause is NetworkFault.HUNG_UP and len(lines) > SMALL_BATCH:
                return Reply(413, {}, b"")  # some servers hang up on a large body
            raise
        if reply.status == 204 and admin.is_plainly_victoria(self._server, reply):
            self._is_victoria = True
        if reply.status == 404 and re.search(rb"database not found|dbrp|bucket", reply.body):
            name = self._server.endpoint.database
            try:
                admin.create_database(self._server)
            except Failure as error:
                raise CannotCreateDatabase(
                    f"The database {name} does not exist and could not be created: {error}"
                    f" Have an admin create it. {self._server.endpoint.database_origin}",
                    reply.status,
                ) from None
            log.info("Created the database %s.", name)
            self._set_retention(again=True)
            return self._server.write(lines)
        return reply

    def _set_retention(self, again: bool = False) -> None:
        if self._retention is None or (self._retention_is_set and not again):
            return
        try:
            self._retention.apply(self._server, is_new_database=again)
        except Unreachable:
            raise
        except Failure as error:
            # Not earlier: on InfluxDB 3 this write creates the database, with no retention.
            if (probe := self._server.write([])).status in _NOT_FROM_THE_STORE:
                raise self._try_later_error(probe) from None
            log.warning("The retention stays as it is: %s Have an admin set it.", error)
        self._retention_is_set = True

    def _try_later_error(self, reply: Reply) -> TryLater:
        remedy = _REMEDIES.get(reply.status, "Check the URL and the server's log.")
        message = self._server.refusal(reply, remedy)
        wait = re.fullmatch(r"[0-9]{1,9}", reply.headers.get("Retry-After", ""))
        return TryLater(message, reply.status, min(int(wait[0]), MAX_RETRY_AFTER) if wait else 0)


def _by_measurement(lines: list[bytes]) -> list[list[bytes]]:
    groups = defaultdict(list)
    for line in lines:
        groups[re.split(rb"(?<!\\),", line, maxsplit=1)[0]].append(line)
    return list(groups.values())


def _count_dropped(reply: Reply, lines: list[bytes]) -> int:
    """Returns how many points a partial write lost. InfluxDB's count omits unparsable lines."""
    counts = re.findall(rb"dropped[= ](\d+)", reply.body)
    dropped = int(counts[-1]) if counts else 0
    return min(len(lines), max(1, dropped + reply.body.count(b"unable to parse")))
