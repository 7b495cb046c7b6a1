"""Queues the messages for one receiver, and sends them until the receiver accepts them."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpumon.alerts.messages import MAX_IN_FULL, Message, combine
from gpumon.alerts.receivers import Receiver
from gpumon.model.errors import Failure, WarnOnce, cause_of, log


class BatchDelay(NamedTuple):
    """How long messages wait for further ones, so that all can be sent together."""

    quiet_seconds: float  # after the newest message
    max_seconds: float  # after the oldest message


USUAL_DELAY, SUMMARY_DELAY = BatchDelay(2.5, 5.0), BatchDelay(8.0, 60.0)
FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 2.0, 60.0
MAX_WAITING = 10_000


class Outbox:
    """Sends from a thread of its own, so that a receiver that hangs delays nothing else."""

    def __init__(self, receiver: Receiver, pages_url: str | None) -> None:
        self.receiver, self._pages_url = receiver, pages_url
        self._waiting: list[Message] = []
        self._first_added_at = self._last_added_at = 0.0
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._send_problem, self._overflow = WarnOnce(), WarnOnce()
        threading.Thread(target=self._run, name="gpumon-outbox", daemon=True).start()

    @property
    def waiting(self) -> list[Message]:
        return list(self._waiting)

    def add(self, messages: Iterable[Message]) -> None:
        """Queues those of the messages that are meant for this receiver."""
        if not (new := list(filter(self.receiver.wants, messages))):
            return
        with self._changed:
            self._last_added_at = time.monotonic()
            if not self._waiting:
                self._first_added_at = self._last_added_at
            room = MAX_WAITING - len(self._waiting)
            self._waiting += new[:room]
            self._changed.notify()
        if len(new) > room:
            self._overflow.begin(
                f"{MAX_WAITING:,} messages wait for {self.receiver.name}. Newer ones are dropped."
            )

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify()

    def _run(self) -> None:
        retry_seconds = FIRST_RETRY_SECONDS
        while batch := self._next_batch():
            if self._send_batch(batch):
                retry_seconds = FIRST_RETRY_SECONDS
                self._send_problem.end(f"{self.receiver.name} accepts messages again.")
                self._overflow.end(f"Messages for {self.receiver.name} are no longer dropped.")
            else:
                self._closed.wait(retry_seconds)
                retry_seconds = min(2 * retry_seconds, MAX_RETRY_SECONDS)

    def _next_batch(self) -> list[Message]:
        """Waits until messages are due. Returns an empty list once the outbox is closed."""
        with self._changed:
            while not self._closed.is_set():
                delay = SUMMARY_DELAY if len(self._waiting) > MAX_IN_FULL else USUAL_DELAY
                due_at = min(
                    self._last_added_at + delay.quiet_seconds,
                    self._first_added_at + delay.max_seconds,
                )
                seconds_left = due_at - time.monotonic()
                if self._waiting and seconds_left <= 0:
                    return self.waiting
                self._changed.wait(seconds_left if self._waiting else None)
        return []

    def _send_batch(self, batch: list[Message]) -> bool:
        """Sends one message to each address. Returns whether all of them were accepted."""
        by_user: defaultdict[str | None, list[Message]] = defaultdict(list)
        for message in batch:
            by_user[message.user if self.receiver.is_per_user else None].append(message)
        # Every address is tried, so that one user's wrong address does not delay the other users.
        results = [self._send(user, messages) for user, messages in by_user.items()]
        return all(results)

    def _send(self, user: str | None, messages: list[Message]) -> bool:
        combined = combine(messages, self._pages_url)._replace(user=user)
        try:
            self.receiver.send(combined)
        except Failure as error:
            self._send_problem.begin(
                f"{error} The message is kept and will be sent again.", cause_of(error)
            )
            return False
        log.debug("%s accepted: %s", self.receiver.name, combined.title)
        sent = set(map(id, messages))
        with self._changed:
            self._waiting = [each for each in self._waiting if id(each) not in sent]
            self._first_added_at = self._last_added_at
        return True
