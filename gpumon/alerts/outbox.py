"""Keeps one receiver's messages until it has taken them."""

import threading
import time
from collections.abc import Iterable

from gpumon.alerts.messages import STORM, Message, as_one
from gpumon.alerts.receivers import Receiver
from gpumon.model.errors import Failure, WarnOnce, log

# Messages wait for others until it has been quiet for the first time, and at most for the second.
GATHER_SECONDS, STORM_SECONDS = (2.5, 5.0), (8.0, 60.0)
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 2.0, 60.0
MAX_WAITING = 10_000


class Outbox:
    """It has a thread of its own, so that a receiver that hangs delays nothing else."""

    def __init__(self, receiver: Receiver, link: str | None) -> None:
        self.receiver, self._link = receiver, link
        self._waiting: list[Message] = []
        self._first_at = self._last_at = 0.0
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._refused, self._overflow = WarnOnce(), WarnOnce()
        threading.Thread(target=self._run, name="gpumon-outbox", daemon=True).start()

    @property
    def waiting(self) -> list[Message]:
        return list(self._waiting)

    def add(self, messages: Iterable[Message]) -> None:
        if not (new := list(filter(self.receiver.takes, messages))):
            return
        with self._changed:
            self._last_at = time.monotonic()
            self._first_at = self._first_at if self._waiting else self._last_at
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
        pause = FIRST_RETRY_SECONDS
        while gathered := self._gather():
            if self._deliver(gathered):
                pause = FIRST_RETRY_SECONDS
                self._refused.end(f"{self.receiver.name} takes messages again.")
                self._overflow.end(f"No message for {self.receiver.name} is dropped any more.")
            else:
                self._closed.wait(pause)
                pause = min(2 * pause, LAST_RETRY_SECONDS)

    def _gather(self) -> list[Message]:
        """Returns none once it is closed."""
        with self._changed:
            while not self._closed.is_set():
                quiet, most = STORM_SECONDS if len(self._waiting) > STORM else GATHER_SECONDS
                left = min(self._last_at + quiet, self._first_at + most) - time.monotonic()
                if self._waiting and left <= 0:
                    return self.waiting
                self._changed.wait(left if self._waiting else None)
        return []

    def _deliver(self, messages: list[Message]) -> bool:
        """One user's wrong address must not hold up the others."""
        groups: dict[str | None, list[Message]] = {}
        for message in messages:
            groups.setdefault(message.user if self.receiver.is_personal else None, []).append(
                message
            )
        return all([self._send(user, group) for user, group in groups.items()])  # noqa: C419

    def _send(self, user: str | None, group: list[Message]) -> bool:
        message = as_one(group, self._link)._replace(user=user)
        try:
            self.receiver.send(message)
        except Failure as error:
            self._refused.begin(f"{error} The message is kept, and sent again.")
            return False
        log.debug("%s took: %s", self.receiver.name, message.title)
        sent = set(map(id, group))
        with self._changed:
            self._waiting = [each for each in self._waiting if id(each) not in sent]
            self._first_at = self._last_at
        return True
