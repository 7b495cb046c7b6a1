"""A GPU's energy over a span of time: from its counter, or else from its power."""

import math
from typing import NamedTuple

from gpumon.model.catalogue import WATTS

MISMATCH = 1.25
MIN_COMPARISON_SECONDS = 2.0
COUNTER_STEP_SECONDS = 0.2  # the counter moves about every 100 ms


class Span(NamedTuple):
    seconds: float  # time between samples, gaps left out
    joules: float | None  # None if the GPU reports neither energy nor power
    estimated: bool
    mismatch: bool | None  # None if the two methods could not be compared


class EnergyMeter:
    def __init__(self, max_gap: float) -> None:
        self._max_gap = max_gap
        self._last: tuple[float, float | None, float | None] | None = None
        self.reset()

    def reset(self) -> None:
        """Starts a new span at the last sample."""
        self._seconds = 0.0
        self._counted: float | None = None
        self._integrated = 0.0  # from power, over the same steps as `_counted`
        self._filled: float | None = None  # from power, over steps with no usable counter
        self._least_watts, self._most_watts = math.inf, 0.0

    def add(self, monotonic: float, joules: float | None, watts: float | None) -> bool:
        """Takes one sample. Returns False if it follows a gap, which is not filled in."""
        last, self._last = self._last, (monotonic, joules, watts)
        if last is None or not 0 <= (seconds := monotonic - last[0]) <= self._max_gap:
            return False
        self._seconds += seconds
        powers = [power for power in (last[2], watts) if power is not None]
        from_power = seconds * sum(powers) / len(powers) if powers else None
        rise = -1 if joules is None or last[1] is None else joules - last[1]
        if 0 <= rise <= WATTS.high * (seconds + COUNTER_STEP_SECONDS):
            self._counted = (self._counted or 0) + rise
            self._integrated += from_power or 0
            self._least_watts = min(self._least_watts, *powers or [0])
            self._most_watts = max(self._most_watts, *powers or [0])
        elif from_power is not None:
            self._filled = (self._filled or 0) + from_power
        return True

    def span(self) -> Span:
        if not self._counted:  # a counter that has not moved does not mean 0 J
            estimate = (self._filled or 0) + self._integrated
            return Span(self._seconds, estimate or None, True, None)
        mismatch = None
        is_steady = 0 < self._most_watts <= self._least_watts * MISMATCH
        if is_steady and self._seconds >= MIN_COMPARISON_SECONDS and self._integrated:
            mismatch = not 1 / MISMATCH <= self._counted / self._integrated <= MISMATCH
        joules = self._counted + (self._filled or 0)
        return Span(self._seconds, joules, self._filled is not None, mismatch)
