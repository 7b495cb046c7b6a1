"""Works out the lowest, mean and highest value of each reading in a log, for each GPU."""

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
    mean: float  # every sample has the same weight
    max: float


class GpuSummary(NamedTuple):
    gpu: LoggedGpu
    samples: int
    samples_down: int  # the samples in which the GPU gave no reading
    start: datetime | None
    end: datetime | None
    readings: dict[str, Statistics]


class LogSummary(NamedTuple):
    path: str
    kind: str
    gpus: list[GpuSummary]
    warnings: list[str]  # the reader has already logged these


def summarise_log(path: str | os.PathLike[str], columns: str | None = None) -> LogSummary:
    """Reads a log of any length in the same amount of memory. Raises UsageError."""
    reader = LogReader(path, columns)
    totals = defaultdict[LoggedGpu, _RunningSums](_RunningSums)
    for part in reader.rows_or_blocks():
        if isinstance(part, Block):
            totals[part.gpu].add_block(part)
        else:
            totals[part.gpu].add_row(part)
    if not totals:
        raise UsageError(f"{reader.name} has a header but no samples. Name a log that has some.")
    # A GPU that is down at the start has only its index until it answers.
    for gpu in list(totals):
        nameless = gpu._replace(id=None, model=None)
        if gpu.id and gpu.number is not None and nameless in totals:
            totals[gpu].add_all(totals.pop(nameless))
    gpus = sorted(totals, key=lambda gpu: (gpu.host or "", gpu.number or 0))
    summaries = [totals[gpu].summary(gpu) for gpu in gpus]
    return LogSummary(reader.name, str(reader.kind), summaries, reader.warnings)


class _RunningSums:
    def __init__(self) -> None:
        self._samples = self._down = 0
        self._start: datetime | None = None
        self._end: datetime | None = None
        self._sums: dict[str, list[float]] = {}  # count, low, total, high

    def add_row(self, row: Row) -> None:
        self._samples += 1
        self._down += row.is_down
        if row.time:
            self._extend_period(row.time, row.time)
        for name, value in row.readings.items():
            self._add(name, 1, value, value, value)

    def add_block(self, block: Block) -> None:
        self._samples += len(block.times)
        self._down += len(block.times) - int(block.readings["up"].total)
        self._extend_period(min(block.times), max(block.times))
        for name, sums in block.readings.items():
            self._add(name, *sums)

    def add_all(self, other: "_RunningSums") -> None:
        self._samples += other._samples
        self._down += other._down
        if other._start and other._end:
            self._extend_period(other._start, other._end)
        for name, (count, *sums) in other._sums.items():
            self._add(name, int(count), *sums)

    def _extend_period(self, start: datetime, end: datetime) -> None:
        self._start, self._end = min(self._start or start, start), max(self._end or end, end)

    def _add(self, name: str, count: int, low: float, total: float, high: float) -> None:
        if not (sums := self._sums.get(name)):
            self._sums[name] = [count, low, total, high]
            return
        sums[0] += count
        sums[2] += total
        if low < sums[1]:
            sums[1] = low
        if high > sums[3]:
            sums[3] = high

    def summary(self, gpu: LoggedGpu) -> GpuSummary:
        readings = {}
        for name in READINGS:
            if name in self._sums and name not in _NOT_QUANTITIES:
                count, low, total, high = self._sums[name]
                mean = min(max(total / count, low), high)  # rounding can push it out of the range
                readings[name] = Statistics(int(count), low, mean, high)
        return GpuSummary(gpu, self._samples, self._down, self._start, self._end, readings)
