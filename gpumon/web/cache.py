"""Works an answer out once, however many ask for it."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gpumon.web.errors import HttpError

FAILURE_SECONDS = 5.0

Value = TypeVar("Value")


@dataclass
class _CacheEntry:
    result: Future[Any] = field(default_factory=Future)
    expires: float = math.inf  # monotonic; never while it is being worked out
    previous: "_CacheEntry | None" = None


class Cache:
    """While an answer is renewed, others get the last one if that has only just expired."""

    def __init__(self, seconds: float, most_entries: int) -> None:
        self._seconds, self._most_entries = seconds, most_entries
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, work_out: Callable[[], Value]) -> Value:
        with self._lock:
            now, entry = time.monotonic(), self._entries.pop(key, None)
            if is_mine := not entry or entry.expires <= now:
                entry = _CacheEntry(previous=entry)
            assert entry
            kept = [(k, e) for k, e in self._entries.items() if now < e.expires + self._seconds]
            self._entries = dict([*kept, (key, entry)][-self._most_entries :])
        if is_mine:
            self._fill(entry, work_out)
        elif (previous := entry.previous) and now < previous.expires + self._seconds:
            entry = previous
        if isinstance(error := entry.result.exception(), HttpError):
            raise error.with_traceback(None)
        value: Value = entry.result.result()
        return value

    def _fill(self, entry: _CacheEntry, work_out: Callable[[], object]) -> None:
        seconds = self._seconds
        try:
            entry.result.set_result(work_out())
        except Exception as error:
            entry.result.set_exception(error)
            seconds = min(seconds, FAILURE_SECONDS)
        entry.expires, entry.previous = time.monotonic() + seconds, None
