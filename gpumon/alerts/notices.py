"""Sends the messages that come once and have no end: a budget's thresholds and the digest."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from gpumon.alerts.dispatcher import Dispatcher, Scope
from gpumon.alerts.messages import Message
from gpumon.alerts.outbox import OutboxState
from gpumon.alerts.saved_state import SavedState
from gpumon.alerts.tracker import TrackerState
from gpumon.config.settings import Settings

SENDER = "reports"


class Notice(NamedTuple):
    """A message that is sent only once."""

    key: str
    remembered_until_ns: int  # after this time, the same key gives a message again
    message: Message | None  # None if the notice only counts as sent


class NoticeSender(Dispatcher):
    """`find_notices` takes the keys that were sent and the time. It returns the notices that hold.

    The pause between two checks doubles, up to `max_pause` seconds.
    The scope is the store. So a daemon and `serve` with one state folder share a lock and a state.
    """

    def __init__(
        self,
        settings: Settings,
        find_notices: Callable[[Collection[str], int], Iterable[Notice]],
        first_pause: float,
        max_pause: float,
    ) -> None:
        self._find_notices = find_notices
        self._pause, self._max_pause, self._due_at = first_pause, max_pause, 0.0
        self._sent: Mapping[str, int] = {}
        scope = Scope(SENDER, settings.labels.series, settings.endpoint, version_1=SENDER)
        super().__init__(settings, scope, first_pause)

    def _check(self) -> None:
        if time.monotonic() < self._due_at:
            return
        self._due_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, self._max_pause)
        now_ns = time.time_ns()
        sent = {key: until_ns for key, until_ns in self._sent.items() if until_ns > now_ns}
        notices = {notice.key: notice for notice in self._find_notices(sent.keys(), now_ns)}
        new = [each.message for key, each in notices.items() if each.message and key not in sent]
        with self._state_lock:
            self._sent = sent | {key: each.remembered_until_ns for key, each in notices.items()}
            self._queue(new)

    def _continue_from(self, state: SavedState, is_current: bool) -> None:
        self._sent = state.sent_notices

    def _state_with(self, outboxes: Mapping[str, OutboxState]) -> SavedState:
        return SavedState(TrackerState([], [], {}), outboxes, 0, self._sent)
