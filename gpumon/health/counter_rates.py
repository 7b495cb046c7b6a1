"""How fast one GPU's error and throttle counters rise."""

from collections import deque
from typing import NamedTuple

from gpumon.health.rules import STEADY_FIELDS
from gpumon.model.catalogue import CATALOGUE, GPU
from gpumon.model.metric import COUNTER
from gpumon.model.periods import MINUTE_SECONDS
from gpumon.model.points import Fields

_COUNTERS = [name for name in STEADY_FIELDS if CATALOGUE[GPU][name].kind is COUNTER]


class Rates(NamedTuple):
    seconds: float  # since the last sample
    rises: Fields  # of each counter, in that time
    per_minute: Fields  # its rise over the last minute


class CounterRates:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, Fields]] = deque()

    def add(self, now: float, fields: Fields) -> Rates:
        counters = {name: fields[name] for name in _COUNTERS if name in fields}
        self._append(now, counters)
        if len(self._samples) == 1:
            return Rates(0, {}, {})
        (last_at, last), (first_at, first) = self._samples[-2], self._samples[0]
        rises = {name: max(0, counters[name] - last[name]) for name in counters if name in last}
        minutes = max(1, (now - first_at) / MINUTE_SECONDS)
        rates = {name: (counters[name] - first.get(name, last[name])) / minutes for name in rises}
        return Rates(now - last_at, rises, rates)

    def add_unchanged(self, now: float) -> Rates:
        """Takes a sample whose counters equal those of the last sample. It reports no rises."""
        last_at, counters = self._samples[-1]
        self._append(now, counters)
        return Rates(now - last_at, {}, {})

    def _append(self, now: float, counters: Fields) -> None:
        while len(self._samples) > 1 and now - self._samples[1][0] >= MINUTE_SECONDS:
            self._samples.popleft()
        self._samples.append((now, counters))
