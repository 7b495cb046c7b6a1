"""What energy and GPU time cost, in money and in CO2."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpumon.config.parsing import OTHER_MODELS
from gpumon.config.settings import Settings
from gpumon.model import formats
from gpumon.model.periods import HOUR_SECONDS

JOULES_PER_KWH = 3.6e6
UNKNOWN_COST = "The cost is not known where a GPU's energy is not."


class Prices(NamedTuple):
    kwh: float | None = None
    gpu_hour: float | None = None  # of any model that `gpu_hour_by_model` lacks
    gpu_hour_by_model: Mapping[str, float] = {}
    co2_grams_per_kwh: float | None = None
    pue: float = 1.0
    currency: str | None = None

    def money(self, cost: float | None, largest: float | None = None) -> str:
        return formats.money(cost, largest, self.currency)

    @property
    def are_set(self) -> bool:
        return self.kwh is not None or self.gpu_hour is not None or bool(self.gpu_hour_by_model)

    def of_an_hour(self, model: str | None) -> float | None:
        """Returns the price of the longest name whose words are in the model's name, or None."""
        if not self.gpu_hour_by_model:
            return self.gpu_hour or 0
        names = [name for name in self.gpu_hour_by_model if _words(name) in _words(model or "")]
        return self.gpu_hour_by_model[max(names, key=len)] if names else self.gpu_hour

    def cost(self, uses: Iterable[tuple[float, float | None, str | None]]) -> float | None:
        """Takes each use's GPU-seconds, joules and model. Returns None if a part is unknown."""
        if not self.are_set:
            return None
        total = 0.0
        for seconds, joules, model in uses:
            hourly = self.of_an_hour(model)
            if seconds and (hourly is None or (joules is None and self.kwh is not None)):
                return None
            total += (self.kwh or 0) * (joules or 0) / JOULES_PER_KWH
            total += (hourly or 0) * seconds / HOUR_SECONDS
        return total

    def why_unknown(self, models: Iterable[str | None]) -> str:
        if unpriced := sorted({str(model) for model in models if self.of_an_hour(model) is None}):
            return (
                f"The cost is not known for {', '.join(unpriced)}. Add the model to"
                f" --gpu_hour_price, or {OTHER_MODELS}=NUMBER."
            )
        return UNKNOWN_COST

    def co2_kg(self, kwh: float | None) -> float | None:
        if kwh is None or self.co2_grams_per_kwh is None:
            return None
        return kwh * self.pue * self.co2_grams_per_kwh / 1000

    def __str__(self) -> str:
        hourly = [f"{price:g} per {name} hour" for name, price in self.gpu_hour_by_model.items()]
        if self.gpu_hour is not None:
            hourly.append(f"{self.gpu_hour:g} per {'other ' if hourly else ''}GPU-hour")
        energy = "" if self.kwh is None else f"{self.kwh:g} per kWh"
        return " plus ".join(filter(None, (energy, ", ".join(hourly))))


def prices_of(settings: Settings) -> Prices:
    by_model = dict(settings.gpu_hour_price or ())
    other = by_model.pop(OTHER_MODELS, None)
    return Prices(
        settings.price,
        other,
        by_model,
        settings.co2_grams_per_kwh,
        settings.pue or 1.0,
        settings.currency,
    )


def _words(name: str) -> str:
    return f" {' '.join(re.findall(r'[a-z0-9]+', name.lower()))} "
