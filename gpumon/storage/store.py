"""The protocol of a store, which takes points and may block: a database, a file or a server."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from gpumon.model.points import Point


class Status(NamedTuple):
    destination: str
    stored: int
    dropped: int = 0
    backlog_bytes: int = 0
    problem: str | None = None
    fatal: str | None = None  # why recording cannot go on


class Store(Protocol):
    def store(self, points: list[Point]) -> None:
        """Called on the batcher's thread. After an error, the points are offered again."""

    def send(self) -> None:
        """Called on the same thread, when it is this host's turn to use the server."""
        return

    def close(self, deadline: float) -> None:
        """Called last, on the same thread. `deadline` is in time.monotonic()."""

    def status(self) -> Status:
        """Called from any thread. It must not block."""


def undelivered(status: Status) -> Iterator[str]:
    """Yields a sentence for each kind of points that a closed store has not received."""
    if status.backlog_bytes:
        yield f"Points for {status.destination} wait in the spool; the next start sends them."
    if status.dropped:
        yield f"{status.dropped:,} points did not reach {status.destination}."
