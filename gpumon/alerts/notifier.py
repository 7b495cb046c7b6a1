"""Checks the hosts at an interval, queues a message for each transition, and saves its state."""

import threading
import time
from collections.abc import Callable

from gpumon.alerts.conditions import HealthChanges
from gpumon.alerts.messages import alert_message
from gpumon.alerts.outbox import Outbox
from gpumon.alerts.receivers import open_receivers
from gpumon.alerts.saved_state import FOLDER, SavedState, parse_state, state_as_json
from gpumon.alerts.tracker import Tracker
from gpumon.config.locks import LeaderLock, fingerprint
from gpumon.config.settings import Settings
from gpumon.config.state_files import StateFiles
from gpumon.model.alert_rules import chosen_rules
from gpumon.model.errors import PartErrors
from gpumon.queries.fleet import HostNow

CLOSE_SECONDS = 0.2

# The hosts are None if the store cannot be read, and an empty list while there is no data yet.
Inputs = tuple[list[HostNow] | None, HealthChanges]


class Notifier:
    """Sends the alerts, from a thread of its own.

    `scope` identifies what the notifier watches. Its `str` is a part of the state file's name.
    When two processes have the same scope and store, only the one that holds the lock sends alerts.
    """

    def __init__(
        self, settings: Settings, scope: object, read_inputs: Callable[[], Inputs], interval: float
    ) -> None:
        self._settings, self._read_inputs, self._interval = settings, read_inputs, interval
        receivers = open_receivers(settings.notify)
        self._outboxes = [Outbox(receiver, settings.pages_url) for receiver in receivers]
        self._tracker = Tracker(chosen_rules(settings.alert_rules))
        self._file_name = fingerprint(scope, settings.endpoint, settings.labels.series)
        self._files = StateFiles(settings.state_folder / FOLDER, "the messages that were sent")
        self._lock = LeaderLock(
            settings.state_folder, f"{FOLDER}/{self._file_name}.lock", "sends the messages"
        )
        self._is_restored = False
        self._errors = PartErrors()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpumon-alerts", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stops the notifier. Messages that still wait are sent after the next start."""
        self._closed.set()
        self._thread.join(CLOSE_SECONDS)
        for outbox in self._outboxes:
            outbox.close()
        if self._is_restored:  # before that, saving would replace the file with an empty state
            self._save()
        self._files.close()
        self._lock.release()

    def _run(self) -> None:
        while not self._closed.wait(self._interval):
            try:
                if self._lock.try_acquire():
                    self._restore_once()
                    self._check_hosts()
                    self._save()
            except Exception as error:
                self._errors.note(self, error)

    def _check_hosts(self) -> None:
        hosts, changes = self._read_inputs()
        if hosts == []:
            return
        transitions = self._tracker.update(hosts, changes, time.time_ns())
        messages = [alert_message(each, self._settings.pages_url) for each in transitions]
        if self._settings.demo:
            messages = [each._replace(topic=f"SIMULATED {each.topic}") for each in messages]
        for outbox in self._outboxes:
            outbox.add(messages)

    def _restore_once(self) -> None:
        if self._is_restored:
            return
        for state in self._files.load(parse_state, self._file_name).values():
            self._tracker.restore(state.firing, state.losses)
            for outbox in self._outboxes:
                outbox.add(state.waiting.get(outbox.receiver.key, ()))
        self._is_restored = True

    def _save(self) -> None:
        state = SavedState(
            firing=list(self._tracker.firing.values()),
            losses=dict(self._tracker.losses),
            waiting={outbox.receiver.key: outbox.waiting for outbox in self._outboxes},
        )
        self._files.save({self._file_name: state_as_json(state)})
