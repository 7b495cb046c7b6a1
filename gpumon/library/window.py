"""Computes statistics and energy over a time window, in constant memory."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from gpumon.accounting.averages import Average
from gpumon.accounting.energy import Energy, EnergyMeters
from gpumon.model.catalogue import GPU
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.points import Point

MeanMinMaxLast = tuple[float, float, float, float]
MAX_ENDED_SERIES = 128  # enough for 16 processes
MIN_SECONDS = 2.0  # the driver averages utilization and power over up to a second
_UNKNOWN = (math.nan,) * 4


class Sample:
    """The points of one tick, and the values that a monitor took from them (NaN if unknown)."""

    def __init__(
        self, monotonic: float, epoch: float, points: Sequence[Point], values: Mapping[Any, float]
    ) -> None:
        self.monotonic, self.epoch, self.points, self.values = monotonic, epoch, points, values
        self.gpus = {gpu_id(p.tags): p.fields for p in points if p.measurement == GPU}
        self.stats = {name: (value,) * 4 for name, value in values.items()}


class WindowSummary(NamedTuple):
    seconds: float
    samples: int
    newest: Sample
    stats: Mapping[Any, MeanMinMaxLast]
    energy: Mapping[GpuId, Energy]

    @property
    def is_too_short(self) -> bool:
        """Whether the readings may describe the time before the window as much as the window."""
        return self.seconds < MIN_SECONDS or not self.samples


class Window:
    def __init__(self, start: float, max_gap: float) -> None:
        self._max_gap = max_gap
        self.restart(start)

    def restart(self, start: float) -> None:
        self._start = self._sampled_at = start
        self._samples = 0
        self._series: dict[Hashable, _Series] = {}
        self._meters = EnergyMeters(self._max_gap)

    def add(self, sample: Sample) -> None:
        at, values = sample.monotonic, sample.values
        if at < self._sampled_at:
            return
        for name in values:
            if name not in self._series:
                self._series[name] = _Series(self._sampled_at)
            self._series[name].seen_at = at
        for name, series in self._series.items():
            series.add(at, values.get(name, math.nan))
        # Of the processes that have ended, only the newest are kept, so that memory is bounded.
        if len(self._series) > len(values) + MAX_ENDED_SERIES:
            ended = sorted(self._series.keys() - values.keys(), key=self._order_of_ending)
            for name in ended[:-MAX_ENDED_SERIES]:
                del self._series[name]
        self._meters.add(at, sample.points)
        self._sampled_at = at
        self._samples += 1

    def _order_of_ending(self, name: Hashable) -> tuple[float, str]:
        return self._series[name].seen_at, str(name)

    def summary(self, now: float, newest: Sample) -> WindowSummary:
        """Returns the statistics so far. If the window has no sample yet, `newest` stands in."""
        seconds = now - self._start
        if not self._samples:
            energy = {
                gpu: Energy(fields["power_watts"] * seconds, estimated=True, partial=False)
                for gpu, fields in newest.gpus.items()
                if "power_watts" in fields
            }
            return WindowSummary(seconds, 0, newest, newest.stats, energy)
        stats = {name: series.stats(now) for name, series in self._series.items()}
        energy = {gpu: meter.over(self._start, now) for gpu, meter in self._meters.items()}
        return WindowSummary(seconds, self._samples, newest, stats, energy)


class _Series:
    """The time-weighted statistics of one value, interpolated linearly between samples.

    The first sample also counts for the time before it, and the last sample for the time after it.
    """

    def __init__(self, start: float) -> None:
        self._at = self.seen_at = start
        self._average = Average()
        self._last: float | None = None
        self._has_gap = False

    def add(self, at: float, value: float) -> None:
        if math.isnan(value):
            self._has_gap = True
            return
        before = value if self._last is None else self._last
        half = (at - self._at) / 2
        self._average = self._average.plus(before, half).plus(value, half)
        self._at, self._last = at, value

    def stats(self, now: float) -> MeanMinMaxLast:
        average, last = self._average, self._last
        if last is None:
            return _UNKNOWN
        if not self._has_gap and average.low != average.high:
            average = average.plus(last, now - self._at)
        mean = average.mean
        return last if mean is None else mean, average.low, average.high, last
