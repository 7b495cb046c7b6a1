"""The least, mean and greatest value of each reading in a log, per GPU."""

import os
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from gpumon.logs.blocks import Block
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
    tallies = defaultdict[LoggedGpu, _RunningSums](_RunningSums)
    for part in reader.rows_or_blocks():
        if isinstance(part, Block):
            tallies[part.gpu].add_block(part)
        else:
            tallies[part.gpu].add_row(part)
    if not tallies:
        raise UsageError(f"{reader.name} has a header but no samples. Name a log that has some.")
    # A GPU that is down at the start has only its index until it answers.
    for gpu in list(tallies):
        nameless = gpu._replace(id=None, model=None)
        if gpu.id and gpu.number is not None and nameless in tallies:
            tallies[gpu].add_all(tallies.pop(nameless))
    gpus = sorted(tallies, key=lambda gpu: (gpu.host or "", gpu.number or 0))
    summaries = [tallies[gpu].summary(gpu) for gpu in gpus]
    return LogSummary(reader.name, str(reader.kind), summaries, reader.warnings)


class _RunningSums:
    def __init__(self) -> None:
        self._samples = self._down = 0
        self._start: datetime | None = None
        self._end: datetime | None = None
        self._sums: dict[str, list[float]] = {}  # count, least, total, greatest

    def add_row(self, row: Row) -> None:
        self._samples += 1
        self._down += row.is_down
        if row.time:
            self._cover(row.time, row.time)
        for name, value in row.readings.items():
            self._add(name, 1, value, value, value)

    def add_block(self, block: Block) -> None:
        self._samples += len(block.times)
        self._down += len(block.times) - int(block.readings["up"].total)
        self._cover(min(block.times), max(block.times))
        for name, sums in block.readings.items():
            self._add(name, *sums)

    def add_all(self, other: "_RunningSums") -> None:
        self._samples += other._samples
        self._down += other._down
        if other._start and other._end:
            self._cover(other._start, other._end)
        for name, (count, *sums) in other._sums.items():
            self._add(name, int(count), *sums)

    def _cover(self, start: datetime, end: datetime) -> None:
        self._start, self._end = min(self._start or start, start), max(self._end or end, end)

    def _add(self, name: str, count: int, least: float, total: float, greatest: float) -> None:
        if not (sums := self._sums.get(name)):
            self._sums[name] = [count, least, total, greatest]
            return
        sums[0] += count
        sums[2] += total
        if least < sums[1]:
            sums[1] = least
        if greatest > sums[3]:
            sums[3] = greatest

    def summary(self, gpu: LoggedGpu) -> GpuSummary:
        readings = {}
        for name in READINGS:
            if name in self._sums and name not in _NOT_QUANTITIES:
                count, least, total, greatest = self._sums[name]
                mean = min(max(total / count, least), greatest)  # rounding could put it outside
                readings[name] = Statistics(int(count), least, mean, greatest)
        return GpuSummary(gpu, self._samples, self._down, self._start, self._end, readings)
