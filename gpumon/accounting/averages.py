"""The mean of a value over time, and the sum of values that may be unknown."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Average(NamedTuple):
    """Values added up, each weighted by the time that it stands for."""

    area: float = 0.0
    seconds: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    @property
    def mean(self) -> float | None:
        if not self.seconds:
            return None
        return self.low if self.low == self.high else self.area / self.seconds  # no rounding

    def plus(self, value: float, seconds: float) -> "Average":
        area, known, low, high = self
        return Average(area + value * seconds, known + seconds, min(low, value), max(high, value))

    def merged(self, *others: "Average") -> "Average":
        areas, seconds, lows, highs = zip(self, *others, strict=True)
        return Average(sum(areas), sum(seconds), min(lows), max(highs))


def known_sum(values: Iterable[float | None], unit: float = 1) -> float | None:
    """Returns the sum of the known values, or None if no value is known."""
    known = [value for value in values if value is not None]
    return sum(known) / unit if known else None
