"""Lines that the server has not yet accepted, kept on disk in gzip segments."""

import contextlib
import errno
import gzip
import itertools
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gpumon.config.locks import fingerprint, try_lock
from gpumon.config.settings import Endpoint
from gpumon.model.errors import WarnOnce
from gpumon.storage.influx.lines import is_kept_longest
from gpumon.storage.influx.segments import append_whole, pack, unpack

FORMAT_VERSION = 1
SEGMENT_BYTES = 1_000_000  # before compression: one request
LINES_PER_APPEND = 500
CACHE_BYTES = 100_000
MEMORY_LIMIT = 16_000_000
REJECTED_LIMIT = 16_000_000
_SUFFIX = ".lp.gz"
_KEPT_SUFFIX = f"-kept{_SUFFIX}"  # of a segment with what was spared when others were dropped


def spool_folder(state_folder: Path, endpoint: Endpoint) -> Path:
    return state_folder / f"spool-v{FORMAT_VERSION}" / fingerprint(endpoint.url, endpoint.database)


def backlog_bytes(folder: Path) -> int:
    """Returns the size of the backlog of all processes, whether they still run or not."""
    total = 0
    for path in folder.glob(f"*/*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            total += path.stat().st_size
    return total


@dataclass(eq=False, slots=True)
class Segment:
    name: str
    size: int = 0
    lines: int | None = None  # None until it has been read, if an earlier process wrote it
    room: int = 0  # for more lines, before compression
    memory: bytes | None = None  # its content, while the disk cannot take it
    is_taken: bool = False  # by a sender

    @property
    def is_kept(self) -> bool:
        return self.name.endswith(_KEPT_SUFFIX)


class Spool:
    """Each instance locks a numbered slot, and takes over the segments of the unlocked ones."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.size = 0
        self.dropped = 0
        self._limit = limit
        self._memory_size = 0
        self._segments: list[Segment] = []  # oldest first
        # The newest segment and its text, so that sending it need not read it back.
        self._newest: tuple[Segment | None, bytes] = (None, b"")
        self._slot = folder
        self._slot_lock: IO[bytes] | None = None
        self._lock = threading.RLock()
        self._no_disk, self._full, self._damage = WarnOnce(), WarnOnce(), WarnOnce()

    def __len__(self) -> int:
        return len(self._segments)

    @property
    def problem(self) -> str | None:
        return self._no_disk.message or self._full.message

    def append(self, lines: list[str]) -> None:
        for start in range(0, len(lines), LINES_PER_APPEND):
            some = lines[start : start + LINES_PER_APPEND]
            with self._lock:
                self._add("".join(some).encode(), len(some))
                self._trim()

    def take(self) -> tuple[Segment, list[bytes]] | None:
        """Returns the newest free segment and its lines. Call `remove` or `put_back` next."""
        with self._lock:
            if not self._segments:
                self._full.end(f"The spool is empty again; {self.dropped} points were dropped.")
                self._damage = WarnOnce()
            if not (segment := next((s for s in reversed(self._segments) if not s.is_taken), None)):
                return None
            segment.is_taken = True
            if self._newest[0] is segment:
                return segment, self._newest[1].splitlines(keepends=True)
        try:
            return segment, self._read(segment)
        except OSError:
            self.put_back(segment)
            raise

    def put_back(self, segment: Segment) -> None:
        segment.is_taken = False

    def remove(self, segment: Segment) -> None:
        with self._lock:
            self._segments.remove(segment)
            self.size -= segment.size
            if segment.memory is not None:
                self._memory_size -= segment.size
            else:
                with contextlib.suppress(OSError):  # if it stays, sending it again is harmless
                    os.unlink(f"{self._slot}/{segment.name}")

    def adopt(self) -> None:
        """Takes over the backlog of instances that have ended."""
        with self._lock, contextlib.suppress(OSError):
            self._claim_slot()
            for slot in self.folder.glob("*/"):
                if slot.is_dir() and slot != self._slot and (lock := try_lock(slot / "lock")):
                    with lock:
                        self._take_in(slot)

    def audit(self) -> None:
        """Counts the points that were lost because another program changed or removed a file."""
        for segment in list(self._segments):
            with self._lock, contextlib.suppress(OSError):
                path = self._slot / segment.name
                if segment.memory is not None or segment.is_taken or segment not in self._segments:
                    continue
                size = path.stat().st_size if path.exists() else 0
                if size != segment.size and not self._read(segment):
                    self.remove(segment)

    def quarantine(self, lines: list[bytes]) -> Path:
        """Keeps the newest refused lines, so that a person can correct and send them."""
        path = self.folder / f"rejected{_SUFFIX}"
        with contextlib.suppress(OSError):
            if path.exists() and path.stat().st_size > REJECTED_LIMIT:
                path.replace(path.with_name(f"rejected-older{_SUFFIX}"))
            append_whole(path, gzip.compress(b"".join(lines), 1))
        return path

    def close(self) -> None:
        self.audit()
        with self._lock:
            for segment in [segment for segment in self._segments if segment.memory is not None]:
                if not self._write(segment, segment.memory or b""):
                    self._drop(segment)
            if self._slot_lock:
                self._slot_lock.close()

    def _claim_slot(self) -> None:
        if self._slot_lock and os.path.exists(f"{self._slot}/lock"):
            return
        self.folder.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for number in itertools.count():
            slot = self.folder / str(number)
            for folder in (self.folder.parent, self.folder, slot):
                folder.mkdir(mode=0o700, exist_ok=True)
            if lock := try_lock(slot / "lock"):
                if self._slot_lock:
                    self._slot_lock.close()
                is_again, self._slot, self._slot_lock = bool(self._slot_lock), slot, lock
                self._take_in(slot)
                if is_again:
                    self.audit()
                return

    def _take_in(self, slot: Path) -> None:
        known = {segment.name for segment in self._segments}
        for name in os.listdir(slot):
            if not name.endswith(_SUFFIX):
                continue
            size = (slot / name).rename(self._slot / name).stat().st_size
            if name not in known:
                self._segments.append(Segment(name, size))
                self.size += size
        self._segments.sort(key=lambda segment: segment.name)

    def _add(self, data: bytes, count: int, is_kept: bool = False) -> None:
        with contextlib.suppress(OSError):  # first, since it can bring in older segments
            self._claim_slot()
        last = next((each for each in reversed(self._segments) if each.is_kept == is_kept), None)
        if last and (last.is_taken or last.room < len(data)):
            last = None
        name = f"{time.time_ns():020}-{os.getpid()}{_KEPT_SUFFIX if is_kept else _SUFFIX}"
        fresh = Segment(name, lines=0, room=min(SEGMENT_BYTES, self._limit))
        segment = last if last and last.memory is None else fresh
        member = pack(data, (segment.lines or 0) + count)
        if not self._write(segment, member):
            if last and last.memory is None:
                last.room = 0  # nothing may be appended after an incomplete write
            segment = last if last and last.memory is not None else fresh
            member = pack(data, (segment.lines or 0) + count)
            segment.memory = (segment.memory or b"") + member
            self._memory_size += len(member)
        if segment is fresh:
            self._segments.append(fresh)
        known, text = (fresh, b"") if segment is fresh else self._newest
        is_cached = known is segment and len(text) < CACHE_BYTES
        self._newest = (segment, text + data) if is_cached else (None, b"")
        segment.size += len(member)
        segment.lines = (segment.lines or 0) + count
        segment.room -= len(data)
        self.size += len(member)

    def _write(self, segment: Segment, data: bytes) -> bool:
        try:
            if not self._slot_lock:
                self._claim_slot()
            append_whole(f"{self._slot}/{segment.name}", data)
        except OSError as error:
            self._no_disk.begin(
                f"Cannot write the spool in {self.folder}: {error.strerror}. Sending goes on from"
                " memory; free some space, or use another --state_dir.",
                error.errno,
            )
            return False
        self._no_disk.end("The spool can be written again.")
        return True

    def _trim(self) -> None:
        """Drops the oldest telemetry. Sums, jobs and events go only when no telemetry is left."""
        while self.size > self._limit or self._memory_size > MEMORY_LIMIT:
            newest = next((each for each in reversed(self._segments) if not each.is_kept), None)
            waiting = [each for each in self._segments if not each.is_taken and each is not newest]
            if self.size <= self._limit:
                waiting = [each for each in waiting if each.memory is not None]
            if not waiting:
                return
            self._full.begin(
                "The backlog is at its limit, so the oldest readings are dropped. Sums, jobs and"
                " events go last. Bring the server back, or raise --spool_limit."
            )
            oldest = min(waiting, key=lambda segment: segment.is_kept)
            if not self._drop(oldest, spare=not oldest.is_kept):
                return

    def _drop(self, segment: Segment, spare: bool = False) -> bool:
        """With `spare`, its sums, jobs and events move to another segment.

        Returns False if it cannot be read just now, and stays.
        """
        try:
            lines = self._read(segment)  # first, since it counts what is missing
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                return False
            lines, self.dropped = [], self.dropped + (segment.lines or 1)
        if spared := [line for line in lines if spare and is_kept_longest(line)]:
            self._add(b"".join(spared), len(spared), is_kept=True)
        self.dropped += len(lines) - len(spared)
        self.remove(segment)
        return True

    def _read(self, segment: Segment) -> list[bytes]:
        """Returns the segment's lines. Missing lines are counted as dropped, once."""
        try:
            data = segment.memory or (self._slot / segment.name).read_bytes()
        except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError):
            data = b""
        lines, expected = unpack(data)
        with self._lock:
            if self._newest[0] is segment:  # from now on, only what was read counts
                self._newest = (None, b"")
            missing = (expected if segment.lines is None else segment.lines) - len(lines)
            self.size += len(data) - segment.size
            segment.lines, segment.size = len(lines), len(data)
            if missing > 0:
                self.dropped, segment.room = self.dropped + missing, 0
                self._damage.begin(
                    f"A file of the spool in {self.folder} was removed or damaged, and {missing}"
                    " points are lost. dropped_points counts these and any more."
                )
        return lines
