"""Lets a program that runs for months see a file's edits."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

Value = TypeVar("Value")


class WatchedFile(Generic[Value]):
    """Keeps what `read` made of a file, and reads it again after an edit.

    Each call asks the disk, so the sampler's thread must leave it to a `Poller`.
    """

    def __init__(self, path: Path, read: Callable[[Path], Value]) -> None:
        self.path, self._read = path, read
        self._good: tuple[object, Value] | None = None  # the file's version, and its value
        self._lock = threading.Lock()

    def current(self) -> Value:
        """Returns the value of the file as it is now. Raises UsageError while the file is bad."""
        with self._lock:
            version = _version(self.path)
            if not self._good or version is None or version != self._good[0]:
                self._good = (version, self._read(self.path))
            return self._good[1]


def _version(path: Path) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
