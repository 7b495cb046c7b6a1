"""Looks users' primary groups up on threads of their own, since a directory server can be slow."""

import threading
import time

from gpumon.sources.system import primary_group

WAIT_SECONDS = 0.1  # a slower answer is used from the next sample on
MAX_AGE_SECONDS = 60
MAX_AT_ONCE = 4


class UserGroups:
    def __init__(self) -> None:
        self._answers: dict[str, tuple[str | None, float]] = {}  # each with its monotonic time
        self._asking: set[str] = set()

    def look_up(self, user: str) -> tuple[str | None, bool]:
        """Returns the last known group, and whether that answer is recent."""
        if not (self._is_recent(user) or user in self._asking or len(self._asking) >= MAX_AT_ONCE):
            is_server_slow = bool(self._asking)
            self._asking.add(user)
            thread = threading.Thread(target=self._ask, args=(user,), daemon=True)
            thread.start()
            thread.join(0 if is_server_slow else WAIT_SECONDS)
        is_recent = self._is_recent(user)  # first, because the answer may arrive at any moment
        return self._answers.get(user, (None, 0))[0], is_recent

    def _is_recent(self, user: str) -> bool:
        answer = self._answers.get(user)
        return answer is not None and time.monotonic() - answer[1] < MAX_AGE_SECONDS

    def _ask(self, user: str) -> None:
        try:
            self._answers[user] = (primary_group(user), time.monotonic())
        finally:
            self._asking.discard(user)
