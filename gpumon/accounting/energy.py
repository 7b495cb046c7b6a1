"""A GPU's energy over a span of time: from its counter, or else from its power."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpumon.accounting.averages import known_sum
from gpumon.model.catalogue import GPU
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.metric import WATTS
from gpumon.model.points import Fields, Point

MISMATCH = 1.25
MIN_COMPARISON_SECONDS = 2.0
COUNTER_STEP_SECONDS = 0.2  # the counter moves about every 100 ms


class Span(NamedTuple):
    """The time that a meter has counted, without the gaps, and the energy in that time."""

    seconds: float
    joules: float | None  # None if the GPU reports neither energy nor power
    estimated: bool
    mismatch: bool | None  # None if the two methods could not be compared
    from_power: float  # joules by power alone, which is read more often than the counter


class Energy(NamedTuple):
    """The energy of a whole period, as the library gives it."""

    joules: float | None = None
    estimated: bool = False  # from power, as the counter was missing, stuck or read only once
    mismatch: bool = False
    partial: bool = True


def total_energy(parts: Sequence[Energy]) -> Energy:
    return Energy(
        known_sum(part.joules for part in parts),
        any(part.estimated for part in parts),
        any(part.mismatch for part in parts),
        any(part.partial for part in parts),
    )


class _Reading(NamedTuple):
    at: float
    is_up: bool
    joules: float | None
    watts: float | None


def _rise(before: _Reading, now: _Reading) -> float | None:
    """Returns the counter's rise, or None if the counter is missing, was reset or has jumped."""
    if now.joules is None or before.joules is None:
        return None
    rise = now.joules - before.joules
    return rise if 0 <= rise <= WATTS.high * (now.at - before.at + COUNTER_STEP_SECONDS) else None


class EnergyMeter:
    """Counts from each answer of one GPU to its next, unless they are over `max_gap` apart.

    Samples without the counter count by their power, until its next reading covers them.
    With `spans_pauses`, it also counts a longer time with no sample at all, if the counter has it.
    """

    def __init__(self, max_gap: float, spans_pauses: bool = False) -> None:
        self._max_gap, self._spans_pauses = max_gap, spans_pauses
        self._answer: _Reading | None = None  # the newest with the GPU up
        self._anchor: _Reading | None = None  # the newest with the counter, with no gap since
        self._first: _Reading | None = None
        self._last: _Reading | None = None
        self.reset()

    def reset(self) -> None:
        """Starts a new span at the last sample."""
        self._seconds = 0.0
        self._counted: float | None = None
        self._integrated = 0.0  # from power, over the same steps as `_counted`
        self._filled: float | None = None  # from power, over steps with no usable counter
        self._pending: float | None = None  # from power, since the counter's last reading
        self._least_watts, self._most_watts = math.inf, 0.0
        if self._anchor is not self._answer:
            self._anchor = None

    def add(self, monotonic: float, gpu: Fields, counts: bool = True) -> bool:
        """Takes a sample, and returns whether the step up to it was counted."""
        is_up = bool(gpu.get("up"))
        now = _Reading(monotonic, is_up, gpu.get("energy_joules"), gpu.get("power_watts"))
        was_up = bool(self._last and self._last.is_up)
        self._first, self._last = self._first or now, now
        if not is_up:
            return False
        before, self._answer = self._answer, now
        if not (counts and before and self._is_step(before, now, was_up)):
            self._settle(now, None)
            return False
        self._integrate(before, now)
        if now.joules is not None:
            self._settle(now, self._anchor and _rise(self._anchor, now))
        return True

    def span(self) -> Span:
        filled = (self._filled or 0) + (self._pending or 0)
        from_power = filled + self._integrated
        if not self._counted:  # a counter that has not moved does not mean 0 J
            return Span(self._seconds, from_power or None, True, None, from_power)
        mismatch = None
        is_steady = 0 < self._most_watts <= self._least_watts * MISMATCH
        if is_steady and self._seconds >= MIN_COMPARISON_SECONDS and self._integrated:
            mismatch = not 1 / MISMATCH <= self._counted / self._integrated <= MISMATCH
        is_estimated = self._filled is not None or self._pending is not None
        return Span(self._seconds, self._counted + filled, is_estimated, mismatch, from_power)

    def over(self, start: float, end: float) -> Energy:
        """Returns the span's energy, extended to `start` and `end` with the nearest power."""
        if not (self._first and self._last):
            return Energy()
        span = self.span()
        joules, covered = (span.joules, span.seconds) if span.joules else (0.0, 0.0)
        mean_watts = joules / covered if covered else None
        edges = ((self._first, self._first.at - start), (self._last, end - self._last.at))
        for reading, seconds in edges:
            watts = reading.watts or mean_watts
            if watts and reading.is_up and seconds <= self._max_gap:
                joules += watts * seconds
                covered += seconds
        if not joules:
            return Energy()
        return Energy(joules, span.estimated, bool(span.mismatch), covered < end - start - 1e-3)

    def _is_step(self, before: _Reading, now: _Reading, was_up: bool) -> bool:
        is_spanned = bool(self._spans_pauses and was_up and _rise(before, now))
        return before.at <= now.at and (now.at - before.at <= self._max_gap or is_spanned)

    def _integrate(self, before: _Reading, now: _Reading) -> None:
        seconds = now.at - before.at
        self._seconds += seconds
        first = now.watts if before.watts is None else before.watts
        last = first if now.watts is None else now.watts
        if first is None or last is None:
            self._least_watts = 0
            return
        self._pending = (self._pending or 0) + seconds * (first + last) / 2
        self._least_watts = min(self._least_watts, first, last)
        self._most_watts = max(self._most_watts, first, last)

    def _settle(self, now: _Reading, rise: float | None) -> None:
        """Counts the time since the counter's last reading by its `rise`, or else by power."""
        if rise is not None:
            self._counted = (self._counted or 0) + rise
            self._integrated += self._pending or 0
        elif self._pending is not None:
            self._filled = (self._filled or 0) + self._pending
        self._anchor, self._pending = now, None


class EnergyMeters(dict[GpuId, EnergyMeter]):
    """A meter for each GPU that was seen. A GPU that a sample lacks counts as down."""

    def __init__(self, max_gap: float) -> None:
        self._max_gap = max_gap
        self._sampled_at: float | None = None

    def add(self, monotonic: float, points: Iterable[Point]) -> None:
        gpus = {gpu_id(p.tags): p.fields for p in points if p.measurement == GPU}
        for gpu in gpus.keys() - self.keys():
            self[gpu] = EnergyMeter(self._max_gap, spans_pauses=True)
            if self._sampled_at is not None:
                self[gpu].add(self._sampled_at, {})
        for gpu, meter in self.items():
            meter.add(monotonic, gpus.get(gpu, {}))
        self._sampled_at = monotonic
