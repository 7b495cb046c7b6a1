"""The mean of a value over time."""

import math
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
        return self.merged(Average(value * seconds, seconds, value, value))

    def merged(self, other: "Average") -> "Average":
        return Average(
            self.area + other.area,
            self.seconds + other.seconds,
            min(self.low, other.low),
            max(self.high, other.high),
        )
