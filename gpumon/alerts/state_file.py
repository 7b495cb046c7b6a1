"""Finds, loads and saves a notifier's state file, also on a disk that is full."""

import contextlib
import json
import mmap
import os
import select
import zlib
from pathlib import Path
from typing import NamedTuple

from gpumon.alerts.saved_state import SavedState, parse_state, state_as_json
from gpumon.config.locks import LeaderLock, try_lock
from gpumon.model.errors import WarnOnce, log

FOLDER, FOLDER_OF_VERSION_1 = "alerts-v2", "alerts-v1"
STATE, RESERVE, REPORT, LOCK = ".json", ".reserve", ".report", ".lock"  # the files' suffixes
RESERVE_BYTES = 256 * 1024
_OUTDATED_TIME = 0  # the modification time that marks a state file as out of date
_DAMAGE = (OSError, ValueError, TypeError, LookupError, AttributeError, zlib.error)


class FileName(NamedTuple):
    """The name of a notifier's files. Each part is a fingerprint."""

    subject: str  # what the notifier watches
    settings: str  # what tells it from other notifiers of that subject
    version_1: str  # the whole name that release 0.2 used


class StateFile:
    """The state of one notifier, and the lock that makes it the only one with its name.

    If the file cannot be written, the state goes into a reserve file, whose space was taken before.
    If that fails too, the file is marked as out of date.
    """

    def __init__(self, state_folder: Path, name: FileName) -> None:
        self._name, self._state_folder = name, state_folder
        self._path = state_folder / FOLDER / f"{name.subject}-{name.settings}{STATE}"
        lock_name = f"{FOLDER}/{self._path.stem}{LOCK}"
        self.lock = LeaderLock(state_folder, lock_name, "sends the messages")
        self._saved: SavedState | None = None
        self._report: object = None
        self._save_count = 0  # tells which of the file and the reserve is newer
        self._unwritable = WarnOnce()

    def load(self) -> tuple[SavedState | None, bool]:
        """Returns the saved state, and whether it is current. The caller must hold the lock."""
        path, documents = self._find(), []
        with contextlib.suppress(*_DAMAGE):  # the reserve is usually empty
            documents.append(json.loads(zlib.decompress(path.with_suffix(RESERVE).read_bytes())))
        try:
            documents.append(json.loads(path.read_bytes()))
            newest = max(documents, key=lambda document: document.get("save_count", 0))
            self._save_count = int(newest.get("save_count", 0))
            return parse_state(newest), path.stat().st_mtime != _OUTDATED_TIME
        except _DAMAGE as error:
            if os.path.exists(path):
                log.warning("Cannot read %s, so earlier messages are forgotten: %s", path, error)
            with contextlib.suppress(OSError):
                path.with_suffix(RESERVE).unlink()  # it must not pass for newer than the next file
            return None, True

    def save(self, state: SavedState, report: object) -> None:
        """Writes what has changed. `report` is a JSON document that every user may read."""
        if (state, report) == (self._saved, self._report) and os.path.exists(self._path):
            return
        self._save_count += 1
        data = json.dumps(state_as_json(state) | {"save_count": self._save_count}).encode()
        try:
            self._state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.parent.mkdir(exist_ok=True)
            self._path.parent.chmod(0o755)
            _replace(self._path, data, 0o600)
            _replace(self._path.with_suffix(REPORT), json.dumps(report).encode(), 0o644)
            if not (reserve := self._path.with_suffix(RESERVE)).exists():
                _replace(reserve, bytes(RESERVE_BYTES), 0o600)
        except OSError as error:
            self._unwritable.begin(
                f"Cannot write {self._path.parent}: {error.strerror}. A restart may repeat a"
                " message; free some space, or use another --state_dir.",
                error.errno,
            )
            self._saved = None
            self._save_in_reserve(data)
        else:
            self._saved, self._report = state, report
            self._unwritable.end(f"{self._path.parent} can be written again.")

    def _save_in_reserve(self, data: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):
            os.utime(self._path, (_OUTDATED_TIME, _OUTDATED_TIME))
            _overwrite(self._path.with_suffix(RESERVE), zlib.compress(data))
            os.utime(self._path)

    def _find(self) -> Path:
        """Returns the own file. Without one, it takes over the file of earlier settings."""
        if os.path.exists(self._path):
            return self._path
        candidates = [self._state_folder / FOLDER_OF_VERSION_1 / f"{self._name.version_1}{STATE}"]
        with contextlib.suppress(OSError):
            others = self._path.parent.glob(f"{self._name.subject}-*{STATE}")
            candidates += sorted(others, key=os.path.getctime, reverse=True)
        for path in filter(os.path.exists, candidates):
            try:
                if lock := try_lock(path.with_suffix(LOCK)):  # else its notifier still runs
                    with lock:
                        self._take_over(path)
                    return self._path
            except OSError:
                return path  # the folder cannot be changed, but the file may be readable
        return self._path

    def _take_over(self, path: Path) -> None:
        for suffix in (RESERVE, REPORT, STATE):
            if path.with_suffix(suffix).exists():
                path.with_suffix(suffix).rename(self._path.with_suffix(suffix))


def _replace(path: Path, data: bytes, mode: int) -> None:
    draft = path.with_suffix(".draft")
    try:
        draft.touch(mode)
        draft.chmod(mode)  # whatever the umask is
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _overwrite(path: Path, data: bytes) -> None:
    """Puts the data at the start of the file, without asking for any new space.

    A mapping also works under a limit on the size of files. The kernel fills it from a pipe, so
    that a file system that has no room for the changed blocks gives an error and not SIGBUS.
    """
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(path.open("r+b"))
        mapping = stack.enter_context(mmap.mmap(file.fileno(), len(data)))
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        for start in range(0, len(data), select.PIPE_BUF):
            end = start + os.write(writer, data[start : start + select.PIPE_BUF])
            with memoryview(mapping)[start:end] as part:
                os.readv(reader, [part])
