"""How long a condition must last before it counts, and how long it must be gone before it ends."""

from typing import NamedTuple


class DebouncePolicy(NamedTuple):
    samples: int
    begin_seconds: float
    end_seconds: float  # also the longest pause between two samples of one episode


AT_ONCE = DebouncePolicy(1, 0, 0)
# For a state of the hardware, which may change briefly while the driver works on it.
STEADY = DebouncePolicy(2, 9, 9)
INTERMITTENT = DebouncePolicy(3, 9, 120)  # for a condition that comes and goes with the load


class Debounce:
    """The latest episode of one condition: the samples in which it was seen."""

    def __init__(self, policy: DebouncePolicy, now: float) -> None:
        self._policy = policy
        self._first = self._last = now
        self._count = 0

    def add(self, now: float) -> None:
        self._last, self._count = now, self._count + 1

    @property
    def has_lasted(self) -> bool:
        policy = self._policy
        return self._count >= policy.samples and self._last - self._first >= policy.begin_seconds

    def is_over(self, now: float) -> bool:
        return now - self._last >= self._policy.end_seconds
