"""Appends a row for each GPU and tick to a CSV file."""

import csv
import errno
import fcntl
import io
import os
import re
import threading
from pathlib import Path
from typing import IO

from gpumon.model.catalogue import CATALOGUE, GPU, GPU_TAGS
from gpumon.model.errors import Failure, UsageError, log
from gpumon.model.periods import iso_time
from gpumon.model.points import Labels, Point
from gpumon.storage.store import Status, Store

FORMAT_VERSION = 1
MAX_LINE_BYTES = 65_536
# A file is replaced only if it has gpumon's header, or that of gpu_monitor (`nvidia-smi dmon`).
_LOG_HEADER = re.compile(rb"time,host,.*,format_version$|# ?Date +Time +gpu ")


def spreadsheet_safe(value: object) -> object:
    """Puts a quote before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


class CsvFile(Store):
    """A store that writes a CSV log. An unknown reading is an empty cell."""

    def __init__(self, path: Path, labels: Labels, replace: bool = False) -> None:
        self.path = path
        self.has_stored = threading.Event()
        self._tags = {"format_version": FORMAT_VERSION} | dict(labels.tags)
        fields = [name for name in CATALOGUE[GPU] if name not in self._tags]
        self._columns = ["time", *dict(labels.tags), *GPU_TAGS, *fields, "format_version"]
        self._stored = self._dropped = 0
        # The size after the last write. It is not tracked for a daemon, whose log may be rotated.
        self._size: int | None = 0 if replace else None
        self._lock_file: IO[bytes] | None = None
        try:
            if self._try_exclusive_lock():
                if replace:
                    self._empty_old_log()
                self._continue_or_start()
                self._lock(fcntl.LOCK_SH)
            else:
                self._lock(fcntl.LOCK_SH)
                self._use_existing_header()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return  # the path is valid, and `store` tries again when there is room
            self.close(0)
            raise UsageError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
        except UsageError:
            self.close(0)
            raise

    def store(self, points: list[Point]) -> None:
        rows = [self._row(point) for point in points if point.measurement == GPU]
        try:
            self._append(rows)
        except OSError as error:
            raise Failure(f"Cannot write {self.path}: {error.strerror}.", error.errno) from None
        self._stored += len(rows)
        self.has_stored.set()

    def close(self, deadline: float) -> None:
        if self._lock_file:
            self._lock(fcntl.LOCK_UN)  # forked children share the descriptor
            self._lock_file.close()
            self._lock_file = None

    def status(self) -> Status:
        return Status(str(self.path), self._stored, self._dropped)

    def _try_exclusive_lock(self) -> bool:
        """Returns whether no other process writes the file.

        Each writer holds a shared lock, so that a later writer, such as another rank of the same
        job, does not empty the file.
        """
        if self.path.is_file() or not self.path.exists():
            self._lock_file = self.path.open("a+b")
        return self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _lock(self, operation: int) -> bool:
        """Returns False only if another process holds the lock."""
        try:
            if self._lock_file:
                fcntl.flock(self._lock_file, operation)
        except OSError as error:  # some file systems have no locks
            return not isinstance(error, BlockingIOError)
        return True

    def _row(self, point: Point) -> list[object]:
        row = {"time": iso_time(point.time_ns)} | self._tags | dict(point.tags) | point.fields
        return [spreadsheet_safe(row.get(column)) for column in self._columns]

    def _append(self, rows: list[list[object]]) -> None:
        # The file is opened for each write, so that a new file after a rotation gets its header.
        with self.path.open("ab", buffering=0) as file:
            is_file = self.path.is_file()
            size = file.tell() if is_file else self.has_stored.is_set()
            if is_file and size < (self._size or 0):  # another program has emptied or removed it
                self._stored, self._dropped = 0, self._dropped + self._stored
            text = io.StringIO()
            header = [[spreadsheet_safe(column) for column in self._columns]]
            csv.writer(text, lineterminator="\n").writerows(rows if size else header + rows)
            data = text.getvalue().encode()
            if file.write(data) < len(data):
                if is_file:
                    file.truncate(size)
                raise OSError(errno.ENOSPC, "the disk is full")
            if self._size is not None:
                self._size = size + len(data)

    def _empty_old_log(self) -> None:
        if not self.path.is_file():
            return
        with self.path.open("r+b") as file:
            if (line := file.readline(MAX_LINE_BYTES)) and not _LOG_HEADER.match(line):
                raise UsageError(
                    f"{self.path} is not a log as log_context writes them, so it is not replaced."
                    " Name another file, or delete this one."
                )
            file.truncate(0)

    def _continue_or_start(self) -> None:
        if self.path.is_file() and self.path.stat().st_size:
            self._use_existing_header()
            self._repair_last_row()
        elif self.path.is_file() or self.path.is_dir() or not self.path.exists():
            self._append([])

    def _use_existing_header(self) -> None:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            header = next(csv.reader([file.readline(MAX_LINE_BYTES).replace("\0", "")]), [])
        header = [column.removeprefix("'") for column in header]
        if missing := [name for name in ("time", *GPU_TAGS, *self._tags) if name not in header]:
            raise UsageError(
                f"Cannot add to {self.path}: its first line has no column {missing[0]!r}."
                " Name a new file."
            )
        self._columns = header

    def _repair_last_row(self) -> None:
        """Ends a complete last row that lacks its newline, or removes an incomplete one."""
        with self.path.open("r+b") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_LINE_BYTES))
            complete, newline, rest = file.read().rpartition(b"\n")
            if not rest:
                return
            cells = next(csv.reader([rest.decode(errors="replace").replace("\0", "")]))
            if not newline or (len(cells) == len(self._columns) and cells[-1]):
                file.write(b"\n")
            else:
                log.warning("The last row of %s was cut short, and is dropped.", self.path)
                file.truncate(start + len(complete) + 1)
