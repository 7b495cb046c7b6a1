"""The times of one subscriber's ticks, which are multiples of its interval in wall time."""

from enum import IntEnum

from gpumon.model.periods import SECOND

FULL_INTERVAL = 5.0


class Depth(IntEnum):
    EVENTS = 0  # only events, which are collected between slow ticks
    READINGS = 1
    FULL = 2  # also error counters, link state and processes


class Schedule:
    def __init__(self, interval: float, full_interval: float = FULL_INTERVAL) -> None:
        self._interval = round(interval * SECOND)
        self._full = self._interval * max(1, round(full_interval * SECOND) // self._interval)
        self._tolerance = max(SECOND // 4, self._interval // 20)
        self._last_full: int | None = None
        self.due_ns = 0
        self.missed = 0

    def restart(self, now_ns: int) -> None:
        """Finds the next tick without counting any as missed: at the start, or after a jump."""
        self.due_ns = now_ns - now_ns % self._interval + self._interval

    def take(self, now_ns: int) -> int | None:
        """Returns the time of the tick to take now, if there is one. Late ticks are skipped."""
        if now_ns < self.due_ns:
            return None
        tick_ns = now_ns - now_ns % self._interval
        is_late = now_ns - tick_ns > self._tolerance
        self.missed += (tick_ns - self.due_ns) // self._interval + is_late
        self.restart(now_ns)
        return None if is_late else tick_ns

    def depth(self, tick_ns: int, force_full: bool = False) -> Depth:
        period = tick_ns // self._full
        if period == self._last_full and not force_full:
            return Depth.READINGS
        self._last_full = period
        return Depth.FULL

    def is_full_next(self, now_ns: int) -> bool:
        """Returns whether the next tick is a full sample, and at most a second away."""
        return self.due_ns // self._full != self._last_full and self.due_ns - now_ns <= SECOND


def max_gap(interval: float) -> float:
    """Returns the longest time between two samples that does not count as a gap."""
    return max(2.5 * interval, FULL_INTERVAL)
