"""Gives a notifier its inputs: the daemon's own samples, or the whole fleet from the store."""

import contextlib
import time
from collections import deque
from collections.abc import Callable

from gpumon.alerts.changes import CAUSE_KINDS, with_codes
from gpumon.alerts.dispatcher import LAST_ANSWER_SECONDS, Scope
from gpumon.alerts.event_cursor import EventCursor
from gpumon.alerts.notifier import Inputs, Notifier
from gpumon.config.settings import Settings
from gpumon.model.catalogue import AGENT, EVENT
from gpumon.model.errors import Failure, WarnOnce, cause_of
from gpumon.model.events import is_health_change
from gpumon.model.periods import HOUR
from gpumon.model.points import Point
from gpumon.outputs.latest import Latest
from gpumon.queries.fleet import HostNow, host_now
from gpumon.sampling.sampler import Output, Tick
from gpumon.storage.choice import QUICK_QUERY_SECONDS, open_reader

MACHINE_CHECK_SECONDS, FLEET_CHECK_SECONDS = 1.0, 2.0
MAX_MACHINE_EVENTS = 200  # far more than come between two checks


class MachineAlerts(Output):
    """Sends the alerts of the daemon's own machine. It works without the store."""

    def __init__(self, settings: Settings) -> None:
        self._host, self._latest = settings.labels.host, Latest()
        self._causes: deque[Point] = deque(maxlen=MAX_MACHINE_EVENTS)
        self._changes: tuple[Point, ...] = ()
        self._written_at = time.monotonic()
        gpus = sorted(settings.gpus)
        scope = Scope("daemon", self._host, gpus, version_1=(settings.labels, gpus))
        self._notifier = Notifier(settings, scope, self._read_inputs, MACHINE_CHECK_SECONDS)

    def write(self, tick: Tick, points: list[Point]) -> None:
        self._written_at, before = time.monotonic(), self._changes
        # The events come first, so that no check sees a sample without them.
        for point in points:
            if point.measurement == EVENT:
                self._take_event(point._replace(tags=(("host", self._host), *point.tags)))
        self._latest.write(tick, points)
        if self._changes is not before:
            self._notifier.wake()

    def close(self) -> None:
        self._notifier.check_now()  # the last sample may have brought an event
        # If the driver has held up the last sample, the daemon has less time left to stop.
        self._notifier.close(self._written_at + LAST_ANSWER_SECONDS)

    def _take_event(self, event: Point) -> None:
        if event.tag("kind") in CAUSE_KINDS:
            self._causes.append(event)
        elif is_health_change(event):
            # Events with a later time are from before the clock was set back.
            earlier = [change for change in self._changes if change.time_ns < event.time_ns]
            self._changes = (*earlier[1 - MAX_MACHINE_EVENTS :], with_codes(event, self._causes))

    def _read_inputs(self, cursor_ns: int) -> Inputs:
        snapshot = self._latest.snapshot
        if not snapshot.tick or not (agents := snapshot.of(AGENT)):
            return Inputs([], [], cursor_ns)
        host = host_now(self._host, snapshot.tick.time_ns, snapshot.points)
        next_cursor_ns = (time.time_ns() // HOUR - 1) * HOUR
        return Inputs([host._replace(fields=agents[0].fields)], self._changes, next_cursor_ns)


def watch_fleet(settings: Settings, read_hosts: Callable[[], list[HostNow]]) -> Notifier:
    """Starts a notifier for every host in the store.

    `read_hosts` may return cached data, so the changes of health are read from the store directly.
    """
    cursor, unreadable = EventCursor(), WarnOnce()

    def read_inputs(cursor_ns: int) -> Inputs:
        try:
            hosts = read_hosts()
        except Failure:
            return Inputs(None, [], cursor_ns)
        try:
            with contextlib.closing(open_reader(settings, timeout=QUICK_QUERY_SECONDS)) as reader:
                cursor_ns = cursor.read(reader, cursor_ns)
        except Failure as error:
            unreadable.begin(f"Alerts for short faults must wait. {error}", cause_of(error))
        else:
            unreadable.end("The alerts can read the store's events again.")
        return Inputs(hosts, cursor.events, cursor_ns)

    scope = Scope("serve", settings.labels.series, settings.endpoint, version_1="fleet")
    return Notifier(settings, scope, read_inputs, FLEET_CHECK_SECONDS)
