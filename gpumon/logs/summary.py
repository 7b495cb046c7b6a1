"""The least, mean and greatest value of each reading in a log, per GPU."""

import os
from datetime import datetime
from typing import NamedTuple

from gpumon.logs.kinds import READINGS
from gpumon.logs.reader import LogReader
from gpumon.logs.rows import LoggedGpu, Row
from gpumon.model.errors import UsageError

_NOT_QUANTITIES = ("up", "throttle_reasons")


class Statistics(NamedTuple):
    samples: int
    min: float
    mean: float  # of the samples, each with the same weight
    max: float


class GpuSummary(NamedTuple):
    gpu: LoggedGpu
    samples: int
    samples_down: int  # in which the GPU gave no reading
    start: datetime | None
    end: datetime | None
    readings: dict[str, Statistics]


class LogSummary(NamedTuple):
    path: str
    kind: str
    gpus: list[GpuSummary]
    warnings: list[str]  # the reader has logged them


def summarise_log(path: str | os.PathLike[str], columns: str | None = None) -> LogSummary:
    """Its memory does not grow with the log's length. Raises UsageError."""
    reader = LogReader(path, columns)
    tallies: dict[LoggedGpu, _RunningSums] = {}
    for row in reader:
        if row.gpu not in tallies:
            tallies[row.gpu] = _RunningSums()
        tallies[row.gpu].add(row)
    if not tallies:
        raise UsageError(f"{reader.name} has a header but no samples. Name a log that has some.")
    gpus = sorted(tallies, key=lambda gpu: (gpu.host or "", gpu.number or 0))
    summaries = [tallies[gpu].summary(gpu) for gpu in gpus]
    return LogSummary(reader.name, str(reader.kind), summaries, reader.warnings)


class _RunningSums:
    def __init__(self) -> None:
        self._samples = self._down = 0
        self._start: datetime | None = None
        self._end: datetime | None = None
        self._sums: dict[str, list[float]] = {}  # count, least, total, greatest

    def add(self, row: Row) -> None:
        self._samples += 1
        self._down += row.is_down
        if row.time:
            self._start = min(self._start or row.time, row.time)
            self._end = max(self._end or row.time, row.time)
        for name, value in row.readings.items():
            if sums := self._sums.get(name):
                sums[0] += 1
                sums[2] += value
                if value < sums[1]:
                    sums[1] = value
                elif value > sums[3]:
                    sums[3] = value
            else:
                self._sums[name] = [1, value, value, value]

    def summary(self, gpu: LoggedGpu) -> GpuSummary:
        readings = {}
        for name in READINGS:
            if name in self._sums and name not in _NOT_QUANTITIES:
                count, least, total, greatest = self._sums[name]
                mean = min(max(total / count, least), greatest)  # rounding could put it outside
                readings[name] = Statistics(int(count), least, mean, greatest)
        return GpuSummary(gpu, self._samples, self._down, self._start, self._end, readings)
