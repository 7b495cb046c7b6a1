"""What energy and GPU time cost."""

from collections.abc import Iterable
from typing import NamedTuple

JOULES_PER_KWH = 3.6e6
UNKNOWN_COST = "The cost is not known where a GPU's energy is not."


class Prices(NamedTuple):
    kwh: float | None = None
    gpu_hour: float | None = None

    @property
    def are_set(self) -> bool:
        return self.kwh is not None or self.gpu_hour is not None

    def cost(self, uses: Iterable[tuple[float, float | None]]) -> float | None:
        """Of GPU-seconds, each with its joules. None with no price, or a priced energy unknown."""
        if not self.are_set:
            return None
        total = 0.0
        for seconds, joules in uses:
            if joules is None and seconds and self.kwh is not None:
                return None
            total += (self.kwh or 0) * (joules or 0) / JOULES_PER_KWH
            total += (self.gpu_hour or 0) * seconds / 3600
        return total

    def __str__(self) -> str:
        rates = ((self.kwh, "kWh"), (self.gpu_hour, "GPU-hour"))
        return " plus ".join(f"{price:g} per {unit}" for price, unit in rates if price is not None)
