"""Checks the hosts at an interval, queues a message for each transition, and saves its state."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gpumon.alerts.messages import alert_message
from gpumon.alerts.outbox import Outbox, OutboxState
from gpumon.alerts.receivers import open_receivers
from gpumon.alerts.reports import report_as_json
from gpumon.alerts.saved_state import SavedState
from gpumon.alerts.state_file import FileName, StateFile
from gpumon.alerts.tracker import Tracker
from gpumon.config.locks import fingerprint
from gpumon.config.settings import Settings
from gpumon.model.alert_rules import chosen_rules
from gpumon.model.errors import PartErrors, log
from gpumon.model.formats import counted
from gpumon.model.points import Point
from gpumon.queries.fleet import HostNow
from gpumon.sampling.poller import Poller

SAVE_SECONDS = 5.0  # a new message or an answer is saved at once
LAST_ANSWER_SECONDS, LAST_SAVE_SECONDS = 2.0, 0.3


class Inputs(NamedTuple):
    """What one check looks at."""

    hosts: list[HostNow] | None  # None if the store cannot be read; empty if it has no data yet
    events: Sequence[Point]  # the `health_changed` events, at least those from the cursor on
    cursor_ns: int  # for the next check


class Scope(NamedTuple):
    """What a notifier watches. The text form of each part goes into the state file's name."""

    sender: str  # "daemon" or "serve"
    subject: str  # a notifier may take over the state of a stopped notifier with this subject
    selection: object  # the part of the subject that this notifier watches
    version_1: object  # what release 0.2 named the file after


class Notifier:
    """Sends the alerts, from threads of its own. `read_inputs` takes the cursor of the events.

    When two processes have the same scope and receivers, only the one that holds the lock sends.
    """

    def __init__(
        self,
        settings: Settings,
        scope: Scope,
        read_inputs: Callable[[int], Inputs],
        interval: float,
    ) -> None:
        self._settings, self._sender, self._read_inputs = settings, scope.sender, read_inputs
        receivers = open_receivers(settings.notify)
        name = FileName(
            subject=fingerprint(scope.sender, scope.subject),
            settings=fingerprint(scope.selection, sorted(each.key for each in receivers)),
            version_1=fingerprint(scope.version_1, settings.endpoint, settings.labels.series),
        )
        self._file = StateFile(settings.state_folder, name)
        self._tracker = Tracker(chosen_rules(settings.alert_rules))
        self._cursor_ns = time.time_ns()
        self._is_restored = self._is_closed = False
        # A saved state has either both an alert and its message, or neither.
        self._state_lock = threading.Lock()
        self._file_lock = threading.Lock()
        self._errors = PartErrors()
        self._saver = Poller(self._save, SAVE_SECONDS, self._errors)
        self._outboxes = [Outbox(each, settings.pages_url, self._saver.wake) for each in receivers]
        self._checker = Poller(self._check_if_leader, interval, self._errors)

    def wake(self) -> None:
        """Makes the next check happen now. It does not block."""
        self._checker.wake()

    def check_now(self) -> None:
        """Checks the hosts in the caller's thread."""
        try:
            self._check()
        except Exception as error:
            self._errors.note(self, error)

    def close(self, answer_deadline: float | None = None) -> None:
        """Stops the notifier. Messages that still wait are sent after the next start.

        A send that has begun gets until `answer_deadline`, a time of `time.monotonic`.
        """
        answer_deadline = answer_deadline or time.monotonic() + LAST_ANSWER_SECONDS
        self._checker.stop()
        for outbox in self._outboxes:
            outbox.close()
        for outbox in self._outboxes:
            outbox.join(answer_deadline)
        self._saver.stop()
        last_save = threading.Thread(target=self._finish, name="gpumon-state", daemon=True)
        last_save.start()
        last_save.join(LAST_SAVE_SECONDS)

    def _finish(self) -> None:
        self._save()
        with self._file_lock:
            self._is_closed = True
            self._file.lock.release()

    def _check_if_leader(self) -> None:
        if not self._is_restored:
            with self._file_lock:
                if not self._is_closed and self._file.lock.try_acquire():
                    self._restore()
        self._check()

    def _check(self) -> None:
        if not self._is_restored:  # another process sends the alerts
            return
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
            messages = [alert_message(each, self._settings.pages_url) for each in transitions]
            if self._settings.demo:
                messages = [each._replace(topic=f"SIMULATED {each.topic}") for each in messages]
            for outbox in self._outboxes:
                outbox.add(messages)
        if messages:
            self._saver.wake()

    def _restore(self) -> None:
        state, is_current = self._file.load()
        if state:
            self._tracker.restore(state.tracker, is_current)
            self._cursor_ns = min(state.events_since_ns, time.time_ns())
            _restore_outboxes(self._outboxes, state.outboxes)
        self._is_restored = True
        self._saver.wake()

    def _save(self) -> None:
        with self._file_lock:
            # Before it is restored, the state would replace the file with an empty one.
            if not self._is_restored or self._is_closed:
                return
            with self._state_lock:
                outboxes = {outbox.receiver.key: outbox.state for outbox in self._outboxes}
                state = SavedState(self._tracker.state, outboxes, self._cursor_ns)
            self._file.save(state, report_as_json(self._sender, self._outboxes))


def _restore_outboxes(outboxes: Sequence[Outbox], saved: Mapping[str, OutboxState]) -> None:
    """Gives each outbox its saved state. The state of a URL that is gone goes to the new URLs.

    A new URL that has the number and the service of an old URL gets only the state of that URL.
    """
    by_key = {outbox.receiver.key: outbox for outbox in outboxes}
    new = [outbox for key, outbox in by_key.items() if key not in saved]
    gone_names = {state.name for key, state in saved.items() if key not in by_key}
    for key, state in saved.items():
        successors = [each for each in new if each.receiver.name not in gone_names - {state.name}]
        successors = [by_key[key]] if key in by_key else successors
        for outbox in successors:
            outbox.restore(state)
        if state.waiting and not successors:
            waiting = counted(len(state.waiting), "waiting message")
            log.warning("%s is no longer set, so gpumon drops its %s.", state.name, waiting)
