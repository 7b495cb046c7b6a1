"""Statistics and energy over a stretch of time, in constant memory."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from gpumon.accounting.energy import EnergyMeter
from gpumon.model.catalogue import GPU
from gpumon.model.points import Fields, Point

MeanMinMaxLast = tuple[float, float, float, float]  # mean, min, max, last
_UNKNOWN = (math.nan,) * 4


class Sample:
    """One tick: its points, and the numbers that a monitor took from them (NaN if unknown)."""

    def __init__(
        self, monotonic: float, epoch: float, points: Sequence[Point], values: Mapping[Any, float]
    ) -> None:
        self.monotonic, self.epoch, self.points, self.values = monotonic, epoch, points, values
        self.gpus = {int(p.tag("gpu") or 0): p.fields for p in points if p.measurement == GPU}
        self.stats = {name: (value,) * 4 for name, value in values.items()}


class Energy(NamedTuple):
    joules: float | None = None
    estimated: bool = False  # from power, as the counter was missing, stuck or read only once
    mismatch: bool = False
    partial: bool = True


def total_energy(parts: Sequence[Energy]) -> Energy:
    known = [part.joules for part in parts if part.joules is not None]
    return Energy(
        sum(known) if known else None,
        any(part.estimated for part in parts),
        any(part.mismatch for part in parts),
        any(part.partial for part in parts),
    )


class WindowSummary(NamedTuple):
    seconds: float
    samples: int
    newest: Sample
    stats: Mapping[Any, MeanMinMaxLast]
    energy: Mapping[int, Energy]  # by NVML index


class Window:
    def __init__(self, start: float, max_gap: float) -> None:
        self._max_gap = max_gap
        self.restart(start)

    def restart(self, start: float) -> None:
        self._start = self._sampled_at = start
        self._samples = 0
        self._series: dict[Hashable, _Series] = {}
        self._tallies: dict[int, _Tally] = {}

    def add(self, sample: Sample) -> None:
        at, values = sample.monotonic, sample.values
        if at < self._sampled_at:
            return
        for name in values:
            if name not in self._series:
                self._series[name] = _Series(self._sampled_at)
        for name, series in self._series.items():
            series.add(at, values.get(name, math.nan))
        for index in sample.gpus:
            if index not in self._tallies:
                self._tallies[index] = _Tally(self._sampled_at, self._max_gap)
        for index, tally in self._tallies.items():
            tally.add(at, sample.gpus.get(index, {}))
        self._sampled_at = at
        self._samples += 1

    def summary(self, now: float, newest: Sample) -> WindowSummary:
        """A window that no sample has fallen into reports the newest one."""
        seconds = now - self._start
        if not self._samples:
            energy = {
                index: Energy(fields["power_watts"] * seconds, estimated=True, partial=False)
                for index, fields in newest.gpus.items()
                if "power_watts" in fields
            }
            return WindowSummary(seconds, 0, newest, newest.stats, energy)
        stats = {name: series.stats(now) for name, series in self._series.items()}
        energy = {index: tally.total(now, seconds) for index, tally in self._tallies.items()}
        return WindowSummary(seconds, self._samples, newest, stats, energy)


class _Series:
    """One value's mean by trapezoids. Its first value reaches back, and its last forward."""

    def __init__(self, start: float) -> None:
        self._start = self._at = start
        self._area = 0.0
        self._low, self._high = math.inf, -math.inf
        self._last: float | None = None
        self._has_gap = False

    def add(self, at: float, value: float) -> None:
        if math.isnan(value):
            self._has_gap = True
            return
        before = value if self._last is None else self._last
        self._area += (at - self._at) * (before + value) / 2
        self._low, self._high = min(self._low, value), max(self._high, value)
        self._at, self._last = at, value

    def stats(self, now: float) -> MeanMinMaxLast:
        low, high, last = self._low, self._high, self._last
        if last is None:
            return _UNKNOWN
        end = self._at if self._has_gap else now
        if low == high or end <= self._start:
            return last, low, high, last
        return (self._area + last * (end - self._at)) / (end - self._start), low, high, last


class _Tally:
    """One GPU's energy: metered between its samples, and from power at the window's two ends."""

    def __init__(self, start: float, max_gap: float) -> None:
        self._start, self._max_gap = start, max_gap
        self._meter = EnergyMeter(max_gap)
        self._head: tuple[float, Fields] | None = None
        self._tail: tuple[float, Fields] = (start, {})

    def add(self, at: float, fields: Fields) -> None:
        self._head = self._head or (at - self._start, fields)
        self._tail = (at, fields)
        if fields.get("up"):
            self._meter.add(at, fields.get("energy_joules"), fields.get("power_watts"))

    def total(self, now: float, window_seconds: float) -> Energy:
        span = self._meter.span()
        joules, covered = (span.joules, span.seconds) if span.joules else (0.0, 0.0)
        mean_watts = joules / covered if covered else None
        for seconds, fields in (self._head or (0, {}), (now - self._tail[0], self._tail[1])):
            watts = fields.get("power_watts", mean_watts)
            if watts and fields.get("up") and seconds <= self._max_gap:
                joules += watts * seconds
                covered += seconds
        if not joules:
            return Energy()
        return Energy(joules, span.estimated, bool(span.mismatch), covered < window_seconds - 1e-3)
