"""The prices that hold at one time. `Rates.cost` is the one place that turns use into money."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from gpumon.model.formats import with_currency
from gpumon.model.periods import HOUR_SECONDS

JOULES_PER_KWH = 3.6e6


class Rates(NamedTuple):
    kwh: float | None = None
    gpu_hour: float | None = None  # of any model that `gpu_hour_by_model` lacks
    gpu_hour_by_model: Mapping[str, float] = {}

    @property
    def are_set(self) -> bool:
        return self.kwh is not None or self.gpu_hour is not None or bool(self.gpu_hour_by_model)

    def of_an_hour(self, model: str | None) -> float | None:
        """Returns the price of the longest name whose words are in the model's name, or None."""
        if not self.gpu_hour_by_model:
            return self.gpu_hour or (0 if self.are_set else None)
        words = model_words(model or "")
        names = [name for name in self.gpu_hour_by_model if model_words(name) in words]
        return self.gpu_hour_by_model[max(names, key=len)] if names else self.gpu_hour

    def cost(self, uses: Iterable[tuple[float, float | None, str | None]]) -> float | None:
        """Takes each use's GPU-seconds, joules and model. Returns None if a part is unknown."""
        total = 0.0
        for seconds, joules, model in uses:
            hourly = self.of_an_hour(model)
            if seconds and (hourly is None or (joules is None and self.kwh is not None)):
                return None
            total += (self.kwh or 0) * (joules or 0) / JOULES_PER_KWH
            total += (hourly or 0) * seconds / HOUR_SECONDS
        return total

    def text(self, currency: str | None) -> str:
        def per(price: float, unit: str) -> str:
            has_whole_cents = currency and price % 1 and round(price, 2) == price
            number = f"{price:.2f}" if has_whole_cents else f"{price:.10g}"
            return f"{with_currency(number, currency)} per {unit}"

        hourly = [per(price, f"{name} hour") for name, price in self.gpu_hour_by_model.items()]
        if self.gpu_hour is not None:
            hourly.append(per(self.gpu_hour, "other GPU-hour" if hourly else "GPU-hour"))
        energy = "" if self.kwh is None else per(self.kwh, "kWh")
        return " plus ".join(filter(None, (energy, ", ".join(hourly)))) or "not known"


@lru_cache(1024)
def model_words(name: str) -> str:
    """Returns a model's name in the form in which names are compared."""
    return f" {' '.join(re.findall(r'[a-z0-9]+', name.lower()))} "
