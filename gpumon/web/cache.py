"""A cache that computes each value once, however many threads ask for it at the same time."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gpumon.web.errors import HttpError

FAILURE_SECONDS = 5.0  # an error is cached for at most this long

Value = TypeVar("Value")


@dataclass
class _CacheEntry:
    result: Future[Any] = field(default_factory=Future)
    expires_at: float = math.inf  # on the monotonic clock; infinite while being computed
    previous: "_CacheEntry | None" = None


class Cache:
    """Keeps each value for `seconds`.

    While one thread computes a new value, other threads get the previous value if it expired less
    than `seconds` ago. Otherwise they wait.
    """

    def __init__(self, seconds: float, max_entries: int) -> None:
        self._seconds, self._max_entries = seconds, max_entries
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Returns the key's value, or raises the error that computing it raised."""
        entry, must_compute = self._entry_for(key)
        if must_compute:
            self._fill(entry, compute)
        if isinstance(error := entry.result.exception(), HttpError):
            raise HttpError(error.status, error.title, str(error))  # the stored error stays small
        value: Value = entry.result.result()
        return value

    def _entry_for(self, key: Hashable) -> tuple[_CacheEntry, bool]:
        """Returns the entry to answer from, and whether the caller must compute its value.

        This must not be a part of `get`. A cached error's traceback keeps the variables of `get`,
        and through them it would keep all earlier entries.
        """
        with self._lock:
            now, entry = time.monotonic(), self._entries.pop(key, None)
            if must_compute := not entry or entry.expires_at <= now:
                entry = _CacheEntry(previous=entry)
            assert entry
            kept = [item for item in self._entries.items() if self._is_usable(item[1], now)]
            self._entries = dict([*kept, (key, entry)][-self._max_entries :])
        if not must_compute and (previous := entry.previous) and self._is_usable(previous, now):
            return previous, False
        return entry, must_compute

    def _is_usable(self, entry: _CacheEntry, now: float) -> bool:
        return now < entry.expires_at + self._seconds

    def _fill(self, entry: _CacheEntry, compute: Callable[[], object]) -> None:
        seconds = self._seconds
        try:
            entry.result.set_result(compute())
        except Exception as error:
            if isinstance(error, HttpError):  # its causes would keep the query's replies and files
                error.__context__ = error.__traceback__ = None
            entry.result.set_exception(error)
            seconds = min(seconds, FAILURE_SECONDS)
        entry.expires_at, entry.previous = time.monotonic() + seconds, None
