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
# Only these two are replaced: our header, and that of gpu_monitor's `nvidia-smi dmon -o DT`.
_LOG_HEADER = re.compile(rb"time,host,.*,format_version$|# ?Date +Time +gpu ")


def spreadsheet_safe(value: object) -> object:
    """Keeps a spreadsheet from running text as a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


class CsvFile(Store):
    """A store. An unknown reading is an empty cell."""

    def __init__(self, path: Path, labels: Labels, replace: bool = False) -> None:
        self.path = path
        self.has_stored = threading.Event()
        self._tags = {"format_version": FORMAT_VERSION} | dict(labels.tags)
        fields = [name for name in CATALOGUE[GPU] if name not in self._tags]
        self._columns = ["time", *dict(labels.tags), *GPU_TAGS, *fields, "format_version"]
        self._stored = self._dropped = 0
        self._size: int | None = 0 if replace else None  # a daemon's log may be rotated
        self._lock_file: IO[bytes] | None = None
        try:
            if self._is_alone():
                if replace:
                    self._empty_old_log()
                self._continue_or_start()
                self._lock(fcntl.LOCK_SH)
            else:
                self._lock(fcntl.LOCK_SH)
                log.warning("Another process writes %s too, so it has each GPU's rows twice.", path)
                self._adopt_header()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return  # the name is not wrong, and `store` keeps trying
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

    def _is_alone(self) -> bool:
        """Each writer holds a shared lock, so that a later one, such as a rank, empties nothing."""
        if self.path.is_file() or not self.path.exists():
            self._lock_file = self.path.open("a+b")
        return self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _lock(self, operation: int) -> bool:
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
        # Opened for each write, so that a rotated file starts again with its header.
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
            self._adopt_header()
            self._end_last_row()
        elif self.path.is_file() or self.path.is_dir() or not self.path.exists():
            self._append([])

    def _adopt_header(self) -> None:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            header = next(csv.reader([file.readline(MAX_LINE_BYTES).replace("\0", "")]), [])
        header = [column.removeprefix("'") for column in header]
        if missing := [name for name in ("time", *GPU_TAGS, *self._tags) if name not in header]:
            raise UsageError(
                f"Cannot add to {self.path}: its first line has no column {missing[0]!r}."
                " Name a new file."
            )
        self._columns = header

    def _end_last_row(self) -> None:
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
