"""A copy on disk of the open hour's roll-ups, which the next start stores after a crash.

A point that is stored again overwrites the first, and the daemon cannot ask the store what it has.
Two rules keep an outdated copy from overwriting newer sums:

1. Sums are stored at the copy's time only if the copy has exactly those sums. If the copy could
   not be updated, its own sums are stored, and the rest becomes a second point.
2. A copy is used only if nothing has changed or replaced it since the daemon wrote it.
"""

import contextlib
import json
import os
import threading
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from gpumon.config.state_files import StateFiles
from gpumon.model.catalogue import CATALOGUE
from gpumon.model.errors import WarnOnce, log
from gpumon.model.metric import AMOUNT
from gpumon.model.periods import MILLISECOND
from gpumon.model.points import Point, make_tags, valid_fields

FORMAT_VERSION = 2
WAIT_SECONDS = 0.3
REST_OFFSET_NS = MILLISECOND  # VictoriaMetrics keeps only milliseconds


class RollupCopy:
    """Only the constructor, `finish` and `close` wait for the disk."""

    def __init__(self, state_folder: Path, name: str) -> None:
        self._path = state_folder / f"sums-v{FORMAT_VERSION}" / f"{name}.json"
        self._stamp_path = self._path.with_suffix(".stamp")
        self._old_path = state_folder / "sums-v1" / f"{name}.json"
        self._descriptor: int | None = None  # of the copy that this process wrote last
        self._on_disk = self._load()
        self._unsaved: list[Point] = []  # finished hours that wait for their save
        self._ready = list(self._on_disk)  # points that may be stored now
        self._is_finished = False
        self._lock = threading.Lock()  # it is never held during file I/O
        self._unwritable = WarnOnce()
        self._saves: SimpleQueue[list[Point] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="gpumon-state", daemon=True)
        self._thread.start()

    def save(self, finished: list[Point], open_hour: list[Point]) -> None:
        """`take_ready` returns the finished sums once the save has worked or failed."""
        with self._lock:
            self._unsaved += finished
        self._saves.put(open_hour)

    def take_ready(self) -> list[Point]:
        if not self._ready:
            return []
        with self._lock:
            ready, self._ready = self._ready, []
        return ready

    def finish(self, finished: list[Point]) -> list[Point]:
        """Returns all that is left to store. After this, the copy no longer changes."""
        self.save(finished, [])
        self._saves.put(None)
        self._thread.join(WAIT_SECONDS)
        with self._lock:
            self._is_finished = True
            self._release(len(self._unsaved))
        return self.take_ready()

    def close(self) -> None:
        """Removes the copy if its sums have been handed to the stores."""
        self._saves.put(None)
        if self._is_finished:
            remover = threading.Thread(target=self._remove, name="gpumon-state", daemon=True)
            remover.start()
            remover.join(WAIT_SECONDS)

    def _load(self) -> list[Point]:
        # Release 0.2 kept no stamp, so its copy is taken on trust, once.
        old = StateFiles(self._old_path.parent, "its sums").load(_parse, self._old_path.stem)
        new = StateFiles(self._path.parent, "its sums").load(_parse, self._path.stem)
        if new and not self._has_its_stamp():
            log.warning(
                "%s was changed or put back after gpumon wrote it, so it is not used. Reports read"
                " that hour from the raw points.",
                self._path,
            )
            new = {}
        return [point for points in (*old.values(), *new.values()) for point in points]

    def _has_its_stamp(self) -> bool:
        """Copying, moving or restoring a file always changes its ctime."""
        with contextlib.suppress(OSError):
            return self._stamp_path.read_bytes() == b"%d" % self._path.stat().st_ctime_ns
        return False

    def _run(self) -> None:
        while (open_hour := self._saves.get()) is not None:
            with self._lock:
                count, points = len(self._unsaved), self._ready + self._unsaved + open_hour
            try:
                self._write(points)
            except OSError as error:
                self._unwritable.begin(
                    f"Cannot write {self._path.parent}: {error.strerror}. After a crash, this hour"
                    " would have only raw points; free some space, or use another --state_dir.",
                    error.errno,
                )
            else:
                self._unwritable.end(f"{self._path.parent} can be written again.")
            with self._lock:
                self._release(count)

    def _release(self, count: int) -> None:
        finished, self._unsaved = self._unsaved[:count], self._unsaved[count:]
        self._ready += _split_at_copy(finished, self._on_disk)

    def _write(self, points: list[Point]) -> None:
        """It waits for the disk, or a power cut could bring an older copy back."""
        for folder in (self._path.parent.parent, self._path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._path.with_suffix(".draft")
        _write_through(draft, json.dumps(points))
        with self._lock:
            if self._is_finished:
                return
            before, self._on_disk = self._on_disk, points
        try:
            draft.replace(self._path)
        except OSError:
            self._on_disk = before
            raise
        self._disown_last_copy()
        self._descriptor = os.open(self._path, os.O_RDONLY)
        _write_through(self._stamp_path, str(self._path.stat().st_ctime_ns))
        self._old_path.unlink(missing_ok=True)

    def _disown_last_copy(self) -> None:
        """Changes its ctime, so that it is not used if its folder was moved and comes back."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.utime(descriptor)
            os.close(descriptor)

    def _remove(self) -> None:
        self._disown_last_copy()
        for path in (self._stamp_path, self._path, self._old_path):
            with contextlib.suppress(OSError):  # storing the same sums again is harmless
                path.unlink()


def _split_at_copy(finished: list[Point], on_disk: list[Point]) -> list[Point]:
    """Returns points that add up to `finished`, and that the points on disk cannot change."""
    saved = {(point.measurement, point.tags, point.time_ns): point for point in on_disk}
    points = []
    for point in finished:
        copy = saved.get((point.measurement, point.tags, point.time_ns), point)
        points.append(copy)
        if copy != point:
            rows = CATALOGUE[point.measurement]
            rest = {
                name: value - copy.fields.get(name, 0) if rows[name].kind is AMOUNT else value
                for name, value in point.fields.items()
            }
            points.append(point._replace(fields=rest, time_ns=point.time_ns + REST_OFFSET_NS))
    return points


def _write_through(path: Path, text: str) -> None:
    with path.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _parse(document: Any) -> list[Point]:
    return [
        Point(measurement, make_tags(dict(tags)), valid_fields(measurement, fields), int(time_ns))
        for measurement, tags, fields, time_ns in document
    ]
