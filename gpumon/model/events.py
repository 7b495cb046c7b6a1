"""Events: the points that record that something has happened."""

import errno
import os
import socket
import threading
import time
from collections import deque
from enum import Enum
from typing import Any

from gpumon.model.catalogue import EVENT
from gpumon.model.periods import MILLISECOND, SECOND
from gpumon.model.points import Point, Tags, printable, valid_fields
from gpumon.model.released_texts import health_reason_in


class EventKind(str, Enum):
    """The values of the tag `kind`. Each equals its text."""

    XID = "xid"
    GPU_LOST = "gpu_lost"
    GPU_STALLED = "gpu_stalled"
    GPU_RECOVERED = "gpu_recovered"
    GPU_DRAINED = "gpu_drained"
    GPU_RESUMED = "gpu_resumed"
    DRIVER_DOWN = "driver_down"
    DRIVER_UP = "driver_up"
    DRIVER_STARTING = "driver_starting"
    DRIVER_READY = "driver_ready"
    DRIVER_RELEASED = "driver_released"
    DRIVER_RESUMED = "driver_resumed"
    HEALTH_CHANGED = "health_changed"
    CLOCK_STEP = "clock_step"
    RUN_START = "run_start"
    RUN_END = "run_end"
    JOB_START = "job_start"
    JOB_END = "job_end"
    JOB_HANG = "job_hang"
    JOB_FAILED = "job_failed"


# Copies of one fault come within this time: from each channel, the kernel log and each recorder.
SAME_FAULT_NS = 5 * SECOND
FAULT_KINDS = (EventKind.XID, EventKind.GPU_LOST, EventKind.GPU_STALLED, EventKind.DRIVER_DOWN)
OUTAGE_KINDS = (EventKind.GPU_LOST, EventKind.GPU_STALLED, EventKind.GPU_RECOVERED)
DRAIN_KINDS = (EventKind.GPU_DRAINED, EventKind.GPU_RESUMED)
DRIVER_KINDS = (
    *(EventKind.DRIVER_DOWN, EventKind.DRIVER_UP),
    *(EventKind.DRIVER_STARTING, EventKind.DRIVER_READY),
    *(EventKind.DRIVER_RELEASED, EventKind.DRIVER_RESUMED),
)
RUN_KINDS = (EventKind.RUN_START, EventKind.RUN_END)
JOB_KINDS = (EventKind.JOB_START, EventKind.JOB_END)
MAX_CLAIMS = 8


class _EventClock:
    """Gives each event a millisecond of its own, the finest time that every store keeps.

    Where a store keeps more, a random part of it also tells the events of two machines apart.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_ms = 0
        self._claims: deque[socket.socket] = deque()

    def next_ns(self, among_processes: bool) -> int:
        with self._lock:
            now_ms = time.time_ns() // MILLISECOND
            crowded = 0 <= self._last_ms - now_ms < 1000  # further ahead, the clock was set back
            self._last_ms = self._last_ms + 1 if crowded else now_ms
            while among_processes and not self._claim(self._last_ms):
                self._last_ms += 1
            return self._last_ms * MILLISECOND + int.from_bytes(os.urandom(2), "big")

    def _claim(self, millisecond: int) -> bool:
        """A socket with an abstract name needs no file, works for all users and ends with us."""
        try:
            self._claims.append(claim := socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            claim.bind(f"\0gpumon-event-{millisecond}")
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                self._claims.pop().close()
                return False
        while len(self._claims) > MAX_CLAIMS:
            self._claims.popleft().close()
        return True


_event_clock = _EventClock()


def event(kind: EventKind, message: str, tags: Tags = (), code: int = 0, **more: Any) -> Point:
    fields = valid_fields(EVENT, {"code": code, "message": printable(message), **more})
    # If two processes store another kind at the same moment, both mean the same event.
    time_ns = _event_clock.next_ns(among_processes=kind in RUN_KINDS)
    return Point(EVENT, (*tags, ("kind", kind.value)), fields, time_ns)


def is_health_change(point: Point) -> bool:
    return point.measurement == EVENT and point.tag("kind") == EventKind.HEALTH_CHANGED


def health_change_reason(change: Point) -> str:
    """Returns the reason of a `health_changed` event. It is empty if the store lacks the text."""
    if "health_reason" in change.fields:
        return str(change.fields["health_reason"])
    return health_reason_in(change.fields["message"])


def outage_message(kind: str, index: str, cause: str | None) -> str:
    """Returns the message of an event whose kind is in OUTAGE_KINDS."""
    if kind == EventKind.GPU_RECOVERED:
        return f"GPU {index} answers again."
    return f"GPU {index} is {'stalled' if kind == EventKind.GPU_STALLED else 'lost'}: {cause}."
