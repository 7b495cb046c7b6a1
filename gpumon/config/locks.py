"""File locks, which the kernel releases when their process dies."""

import contextlib
import fcntl
import os
import zlib
from pathlib import Path
from typing import IO

from gpumon.model.errors import WarnOnce


def try_lock(path: Path) -> IO[bytes] | None:
    """Returns the file, locked until it is closed, or None if another process has the lock."""
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            return None
        raise
    return file


def fingerprint(*parts: object) -> str:
    """Returns a short, stable file name. hashlib would load OpenSSL, which costs 4 MiB."""
    data = "\0".join(map(str, parts)).encode()
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


class LeaderLock:
    """When several processes have the same settings, only the one that holds this lock does a task.

    `task` completes the sentence "Another gpumon ...", for example "sends the messages".
    """

    def __init__(self, state_folder: Path, file_name: str, task: str) -> None:
        self.is_leader = False
        self._state_folder, self._path, self._task = state_folder, state_folder / file_name, task
        self._file: IO[bytes] | None = None
        self._standby = WarnOnce()

    def try_acquire(self) -> bool:
        """Returns whether this process is the leader. It also is if no lock file can be made."""
        if self.is_leader:
            return True
        with contextlib.suppress(OSError):
            self._state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            self._file = try_lock(self._path)
            if not self._file:
                self._standby.begin(f"Another gpumon with the same settings {self._task}.")
                return False
        self._standby.end(f"The other gpumon has stopped; this one now {self._task}.")
        self.is_leader = True
        return True

    def release(self) -> None:
        if self._file:
            self._file.close()
