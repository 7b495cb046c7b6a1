"""How long a condition must last before it counts, and be gone before it is over."""

from collections import deque
from typing import NamedTuple

from gpumon.model.catalogue import CATALOGUE, GPU
from gpumon.model.metric import COUNTER
from gpumon.model.points import Fields

RATE_SECONDS = 60
_COUNTERS = [name for name, metric in CATALOGUE[GPU].items() if metric.kind is COUNTER]


class DebouncePolicy(NamedTuple):
    samples: int
    begin_seconds: float
    end_seconds: float  # also the longest pause between samples that belong together


AT_ONCE = DebouncePolicy(1, 0, 0)
STEADY = DebouncePolicy(
    2, 9, 9
)  # a state of the hardware, which may blink while the driver works on it
INTERMITTENT = DebouncePolicy(3, 9, 120)  # comes and goes with the load


class Debounce:
    """The latest run of samples in which one condition was seen."""

    def __init__(self, pace: DebouncePolicy, now: float) -> None:
        self._pace = pace
        self._first = self._last = now
        self._count = 0

    def add(self, now: float) -> None:
        self._last, self._count = now, self._count + 1

    @property
    def has_lasted(self) -> bool:
        pace = self._pace
        return self._count >= pace.samples and self._last - self._first >= pace.begin_seconds

    def is_over(self, now: float) -> bool:
        return now - self._last >= self._pace.end_seconds


class CounterRates:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, Fields]] = deque()

    def add(self, now: float, fields: Fields) -> tuple[float, Fields, Fields]:
        """The time since the last sample, each counter's rise in it, and its rise a minute."""
        samples, counters = self._samples, {n: fields[n] for n in _COUNTERS if n in fields}
        while len(samples) > 1 and now - samples[1][0] >= RATE_SECONDS:
            samples.popleft()
        samples.append((now, counters))
        if len(samples) == 1:
            return 0, {}, {}
        (then, before), (start, first) = samples[-2], samples[0]
        rises = {name: max(0, counters[name] - before[name]) for name in counters if name in before}
        minutes = max(now - start, RATE_SECONDS) / 60
        rates = {name: (counters[name] - first.get(name, before[name])) / minutes for name in rises}
        return now - then, rises, rates
