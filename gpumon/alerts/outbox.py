"""Queues the messages for one receiver, and sends them until each of its targets has them."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gpumon.alerts.messages import MAX_IN_FULL, Message, as_late, combine_first
from gpumon.alerts.receivers import Receiver
from gpumon.model.errors import Failure, WarnOnce, log
from gpumon.model.formats import counted
from gpumon.model.periods import HOUR, MINUTE


class BatchDelay(NamedTuple):
    """How long messages wait for further ones, so that all can be sent together."""

    quiet_seconds: float  # after the newest message
    max_seconds: float  # after the oldest message


USUAL_DELAY, SUMMARY_DELAY = BatchDelay(2.5, 5.0), BatchDelay(8.0, 60.0)
FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 2.0, 60.0
GIVE_UP_HOURS = 24
MIN_TRY_NS = 10 * MINUTE  # after a start, at which the network may not be up yet
MAX_WAITING = 10_000
MAX_FAILED_HALVES = 20  # in one search for refused messages, since the receiver may go down


class Waiting(NamedTuple):
    """A message that some target does not have yet."""

    message: Message
    give_up_ns: int
    receipts: frozenset[str] = frozenset()  # of the targets that have it


class OutboxState(NamedTuple):
    """What an outbox keeps across a restart."""

    name: str  # the receiver's name in the log
    waiting: tuple[Waiting, ...] = ()
    given_up: int = 0  # the number of messages
    last_given_up_ns: int = 0


@dataclass(eq=False)
class _Entry:
    waiting: Waiting
    is_replaceable: bool = False  # only until the first try
    has_failed: bool = False
    tries_alone: int = 0
    is_refused: bool = False  # it has failed alone while the receiver accepted another message


class Outbox:
    """Sends from a thread of its own, so that a receiver that hangs delays nothing else.

    `on_change` is called whenever `state` has changed in that thread.
    """

    def __init__(
        self, receiver: Receiver, pages_url: str | None, on_change: Callable[[], None]
    ) -> None:
        self.receiver, self._pages_url, self._on_change = receiver, pages_url, on_change
        self._entries: list[_Entry] = []
        self._given_up = self._last_given_up_ns = 0
        self._first_added_at: float | None = None  # of the messages since the last round
        self._last_added_at = self._retry_at = 0.0
        self._added_count = 0
        self._changed = threading.Condition()
        self._is_closed = False
        self._send_problem, self._overflow = WarnOnce(), WarnOnce()
        self._thread = threading.Thread(target=self._run, name="gpumon-outbox", daemon=True)
        self._thread.start()

    @property
    def state(self) -> OutboxState:
        with self._changed:
            waiting = tuple(entry.waiting for entry in self._entries)
            return OutboxState(self.receiver.name, waiting, self._given_up, self._last_given_up_ns)

    @property
    def failed_count(self) -> int:
        """The number of waiting messages that the receiver has not accepted when they were sent."""
        with self._changed:
            return sum(entry.has_failed for entry in self._entries)

    def restore(self, state: OutboxState) -> None:
        """Continues from saved state, which may be that of a URL that this receiver replaces."""
        earliest_ns = time.time_ns() + MIN_TRY_NS
        with self._changed:
            self._given_up += state.given_up
            self._last_given_up_ns = max(self._last_given_up_ns, state.last_given_up_ns)
            known = {entry.waiting.message for entry in self._entries}
            for message, give_up_ns, receipts in state.waiting:
                if message not in known:
                    self._append(_Entry(Waiting(message, max(give_up_ns, earliest_ns), receipts)))

    def add(self, messages: Iterable[Message]) -> None:
        """Queues those of the messages that are meant for this receiver."""
        give_up_ns = time.time_ns() + GIVE_UP_HOURS * HOUR
        with self._changed:
            for message in messages:
                self._drop_replaced(message)
                self._append(_Entry(Waiting(message, give_up_ns), message.is_plain_fault))

    def close(self) -> None:
        """Starts no further send."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def join(self, deadline: float) -> None:
        """Waits for the answer to a send that has begun, up to a time of `time.monotonic`."""
        self._thread.join(max(0, deadline - time.monotonic()))

    def _append(self, entry: _Entry) -> None:
        if not self.receiver.wants(entry.waiting.message):
            return
        self._entries.append(entry)
        self._last_added_at, self._added_count = time.monotonic(), self._added_count + 1
        self._first_added_at = self._first_added_at or self._last_added_at
        self._changed.notify()
        if len(self._entries) > MAX_WAITING:
            # The oldest message goes, so that a wrong address cannot keep new ones from the rest.
            del self._entries[0]
            self._count_given_up(1)
            self._overflow.begin(
                f"{MAX_WAITING:,} messages wait for {self.receiver.name}. The oldest are given up."
            )

    def _drop_replaced(self, new: Message) -> None:
        """A fault often shows in steps. The message of the last step says all of them."""
        if not new.is_plain_fault:
            return
        same = (each for each in reversed(self._entries) if each.waiting.message.key == new.key)
        if (previous := next(same, None)) and previous.is_replaceable:
            self._entries.remove(previous)

    def _run(self) -> None:
        retry_seconds = FIRST_RETRY_SECONDS
        while groups := self._next_groups():
            for group in groups:
                self._send_group(group)
            self._give_up_expired()
            if self.failed_count:
                self._retry_at = time.monotonic() + retry_seconds
                retry_seconds = min(2 * retry_seconds, MAX_RETRY_SECONDS)
            else:
                retry_seconds = FIRST_RETRY_SECONDS
                self._send_problem.end(f"{self.receiver.name} has no undelivered message left.")
                self._overflow.end(f"New messages for {self.receiver.name} have room again.")
            self._on_change()

    def _next_groups(self) -> list[list[_Entry]]:
        """Waits until messages are due, and groups those that can be combined.

        Returns an empty list once the outbox is closed.
        """
        with self._changed:
            while not self._is_closed and (seconds := self._seconds_until_due()) != 0:
                self._changed.wait(seconds)
            self._first_added_at, self._added_count = None, 0
            groups: defaultdict[object, list[_Entry]] = defaultdict(list)
            for entry in () if self._is_closed else self._entries:
                entry.is_replaceable = False
                message, _, receipts = entry.waiting
                user = message.user if self.receiver.is_per_user else None
                alone = entry if message.stands_alone else None
                groups[user, receipts, entry.is_refused, alone].append(entry)
            return list(groups.values())

    def _seconds_until_due(self) -> float | None:
        """New messages do not wait for the next retry of older messages."""
        if not self._entries:
            return None
        due_at = self._retry_at
        if self._first_added_at:
            delay = SUMMARY_DELAY if self._added_count > MAX_IN_FULL else USUAL_DELAY
            due_at = min(
                self._last_added_at + delay.quiet_seconds, self._first_added_at + delay.max_seconds
            )
        return max(0, due_at - time.monotonic())

    def _send_group(self, group: list[_Entry]) -> None:
        """Sends the messages together. If that fails, it looks for the messages that are refused.

        Apprise does not say why a send has failed. If one message alone is accepted, the receiver
        is up, and so it must have refused one of the others.
        """
        if len(rest := self._send(group)) < 2:
            return
        probe = min(rest, key=lambda entry: entry.tries_alone)
        if self._send([probe]):
            return
        parts, failures = [[entry for entry in rest if entry is not probe]], 0
        while parts and failures < MAX_FAILED_HALVES:
            rest = self._send(parts.pop())
            failures += bool(rest)
            if half := len(rest) // 2:
                parts += [rest[half:], rest[:half]]
            elif rest:
                rest[0].is_refused = True

    def _send(self, entries: list[_Entry]) -> list[_Entry]:
        """Sends in as few messages as the length limit allows, until one reaches no new target.

        Returns the entries from that message on.
        """
        while entries and not self._is_closed:
            messages = [entry.waiting.message for entry in entries]
            count, combined = combine_first(messages, self._pages_url, self.receiver.fits)
            if not self._send_one(entries[:count], combined._replace(user=messages[0].user)):
                break
            entries = entries[count:]
        return entries

    def _send_one(self, entries: list[_Entry], combined: Message) -> bool:
        """Returns whether the message has reached a target that did not have it."""
        before = entries[0].waiting.receipts

        def note_receipt(receipt: str) -> None:
            with self._changed:
                receipts = entries[0].waiting.receipts | {receipt}
                for entry in entries:
                    entry.waiting = entry.waiting._replace(receipts=receipts)
                self._mark_overtaken(entries, receipt)
            self._on_change()

        entries[0].tries_alone += len(entries) == 1
        try:
            self.receiver.send(combined, before, note_receipt)
        except Failure as error:
            self._send_problem.begin(f"{error} The message is tried for {GIVE_UP_HOURS} hours.")
            for entry in entries:
                entry.has_failed = True
            return entries[0].waiting.receipts != before
        log.debug("%s accepted: %s", self.receiver.name, combined.title)
        sent = set(entries)
        with self._changed:
            self._entries = [entry for entry in self._entries if entry not in sent]
        self._on_change()
        return True

    def _mark_overtaken(self, sent: list[_Entry], receipt: str) -> None:
        """Marks older messages of the same problems, so that none passes for the last word."""
        newer, keys = set(sent), set()
        for entry in reversed(self._entries):
            message, _, receipts = entry.waiting
            if entry in newer:
                keys.add(message.key)
            elif message.key and message.key in keys and receipt not in receipts:
                entry.waiting = entry.waiting._replace(message=as_late(message))

    def _give_up_expired(self) -> None:
        now_ns = time.time_ns()
        with self._changed:
            kept = [e for e in self._entries if not e.has_failed or now_ns < e.waiting.give_up_ns]
            count, self._entries = len(self._entries) - len(kept), kept
            if count:
                self._count_given_up(count)
                log.warning(
                    "Gave up %s that %s has not accepted in %d hours.",
                    *(counted(count, "message"), self.receiver.name, GIVE_UP_HOURS),
                )

    def _count_given_up(self, count: int) -> None:
        self._given_up, self._last_given_up_ns = self._given_up + count, time.time_ns()
