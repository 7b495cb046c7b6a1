"""Runs a check at an interval, delivers its messages, and saves its state with the outboxes."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpumon.alerts.messages import Message, as_simulated
from gpumon.alerts.outbox import Outbox, OutboxState
from gpumon.alerts.receivers import open_receivers
from gpumon.alerts.reports import report_as_json
from gpumon.alerts.saved_state import SavedState
from gpumon.alerts.state_file import FileName, StateFile
from gpumon.config.locks import fingerprint
from gpumon.config.settings import Settings
from gpumon.model.errors import PartErrors, log
from gpumon.model.formats import counted
from gpumon.sampling.poller import Poller

SAVE_SECONDS = 5.0  # a new message or an answer is saved at once
LAST_ANSWER_SECONDS, LAST_SAVE_SECONDS = 2.0, 0.3


class Scope(NamedTuple):
    """What a dispatcher watches. The text form of each part goes into the state file's name."""

    sender: str  # "daemon", "serve" or "reports"
    subject: str  # a dispatcher may take over the state of a stopped one with this subject
    selection: object  # the part of the subject that this dispatcher watches
    version_1: object  # what release 0.2 named the file after


class Dispatcher(ABC):
    """Checks and sends from threads of its own, which start in `__init__`.

    When two processes have the same scope and receivers, only the one that holds the lock sends.
    """

    def __init__(self, settings: Settings, scope: Scope, interval: float) -> None:
        self._settings, self._sender = settings, scope.sender
        receivers = open_receivers(settings.notify)
        name = FileName(
            subject=fingerprint(scope.sender, scope.subject),
            settings=fingerprint(scope.selection, sorted(each.key for each in receivers)),
            version_1=fingerprint(scope.version_1, settings.endpoint, settings.labels.series),
        )
        self._file = StateFile(settings.state_folder, name)
        self._is_restored = self._is_closed = False
        # A saved state has either both a finding of the check and its message, or neither.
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
        """Checks in the caller's thread."""
        try:
            if self._is_restored:
                self._check()
        except Exception as error:
            self._errors.note(self, error)

    def close(self, answer_deadline: float | None = None) -> None:
        """Stops the dispatcher. Messages that still wait are sent after the next start.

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

    @abstractmethod
    def _check(self) -> None:
        """Changes the check's state and calls `_queue`, both while it holds `_state_lock`."""

    @abstractmethod
    def _continue_from(self, state: SavedState, is_current: bool) -> None:
        """Takes the check's own part of a saved state."""

    @abstractmethod
    def _state_with(self, outboxes: Mapping[str, OutboxState]) -> SavedState:
        """Returns what is to be saved."""

    def _queue(self, messages: Sequence[Message]) -> None:
        if self._settings.demo:
            messages = [as_simulated(each) for each in messages]
        for outbox in self._outboxes:
            outbox.add(messages)
        if messages:
            self._saver.wake()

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
        if self._is_restored:  # otherwise another process sends the messages
            self._check()

    def _restore(self) -> None:
        state, is_current = self._file.load()
        if state:
            self._continue_from(state, is_current)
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
                state = self._state_with(outboxes)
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
