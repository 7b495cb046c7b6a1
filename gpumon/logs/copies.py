"""Leaves out the copies of a row that several ranks have written into one of gpumon's logs."""

from operator import itemgetter

from gpumon.logs.header import Header
from gpumon.logs.kinds import GPUMON
from gpumon.logs.rows import Line

REMEMBERED_ROWS = 20_000  # at least; ranks write a tick's rows at about the same time
_KEY = ("time", "host", "gpu", "uuid")


class Copies:
    """All processes of a host sample at the same times, so the time and the GPU name a row."""

    def __init__(self) -> None:
        self._newer: set[object] = set()
        self._older: set[object] = set()

    def left_out_of(self, lines: list[Line], header: Header) -> list[Line]:
        if header.kind is not GPUMON or not all(name in header.labels for name in _KEY):
            return lines
        if len(self._newer) > REMEMBERED_ROWS:
            self._older, self._newer = self._newer, set()
        key_of, kept = itemgetter(*map(header.labels.get, _KEY)), []
        for line in lines:
            key = key_of(line[3])
            # A spreadsheet drops the zone and the seconds, so that different rows have one time.
            if not key[0].endswith("+00:00") or not (key in self._newer or key in self._older):
                self._newer.add(key)
                kept.append(line)
        return kept
