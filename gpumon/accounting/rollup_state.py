"""The daemon's hourly sums, with a copy on disk so that a crash does not cost the open hour."""

from pathlib import Path
from typing import Any

from gpumon.accounting.rollups import HourlyRollups
from gpumon.config.state_files import StateFiles
from gpumon.model.points import Point, make_tags, valid_fields
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth

FORMAT_VERSION = 1
SAVE_SECONDS = 30


class SavedRollups:
    def __init__(self, state_folder: Path, name: str) -> None:
        self._sums, self._name = HourlyRollups(), name
        self._files = StateFiles(state_folder / f"sums-v{FORMAT_VERSION}", "its sums")
        self._left_behind = self._files.load(_parse, name).get(name, [])
        self._saved_at = 0.0

    def add(self, tick: Tick, points: list[Point]) -> list[Point]:
        """Returns what is to be stored beside these points."""
        if tick.depth is Depth.EVENTS:
            return []
        due, self._left_behind = self._left_behind + self._sums.add(tick.time_ns, points), []
        if due or tick.monotonic - self._saved_at >= SAVE_SECONDS:
            self._saved_at = tick.monotonic
            self._files.save({self._name: due + self._sums.so_far()})  # `due` is not yet stored
        return due

    def close(self) -> list[Point]:
        """Returns the sums of the hour that has begun."""
        self._files.save({self._name: self._left_behind})
        self._files.close()
        return self._sums.so_far()


def _parse(document: Any) -> list[Point]:
    return [
        Point(measurement, make_tags(dict(tags)), valid_fields(measurement, fields), int(time_ns))
        for measurement, tags, fields, time_ns in document
    ]
