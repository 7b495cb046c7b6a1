"""Checks the hosts at an interval, and queues a message for each transition of an alert."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gpumon.alerts.dispatcher import Dispatcher, Scope
from gpumon.alerts.messages import alert_message
from gpumon.alerts.outbox import OutboxState
from gpumon.alerts.saved_state import SavedState
from gpumon.alerts.tracker import Tracker
from gpumon.config.settings import Settings
from gpumon.model.alert_rules import chosen_rules
from gpumon.model.points import Point
from gpumon.queries.fleet import HostNow


class Inputs(NamedTuple):
    """What one check looks at."""

    hosts: list[HostNow] | None  # None if the store cannot be read; empty if it has no data yet
    events: Sequence[Point]  # the `health_changed` events, at least those from the cursor on
    cursor_ns: int  # for the next check


class Notifier(Dispatcher):
    """Sends the alerts. `read_inputs` takes the cursor of the events."""

    def __init__(
        self,
        settings: Settings,
        scope: Scope,
        read_inputs: Callable[[int], Inputs],
        interval: float,
    ) -> None:
        self._read_inputs = read_inputs
        self._tracker = Tracker(chosen_rules(settings.alert_rules))
        self._cursor_ns = time.time_ns()
        super().__init__(settings, scope, interval)

    def _check(self) -> None:
        cursor_ns = self._cursor_ns
        hosts, events, next_cursor_ns = self._read_inputs(cursor_ns)
        if hosts == []:
            return
        # The tracker forgets what it has said about older events.
        events = [event for event in events if event.time_ns >= cursor_ns]
        with self._state_lock:
            now_ns = time.time_ns()
            transitions = self._tracker.update(hosts, events, now_ns)
            self._tracker.forget(cursor_ns, now_ns)
            self._cursor_ns = next_cursor_ns
            self._queue([alert_message(each, self._settings.pages_url) for each in transitions])

    def _continue_from(self, state: SavedState, is_current: bool) -> None:
        self._tracker.restore(state.tracker, is_current)
        self._cursor_ns = min(state.events_since_ns, time.time_ns())

    def _state_with(self, outboxes: Mapping[str, OutboxState]) -> SavedState:
        return SavedState(self._tracker.state, outboxes, self._cursor_ns)
