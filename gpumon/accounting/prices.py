"""What energy and GPU time cost at each time, in money and in CO2."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpumon.accounting.amounts import Amounts, is_booked
from gpumon.accounting.rates import JOULES_PER_KWH as JOULES_PER_KWH
from gpumon.accounting.rates import Rates
from gpumon.config.parsing import OTHER_MODELS
from gpumon.config.settings import PRICE_OPTIONS, Settings
from gpumon.model import formats
from gpumon.model.errors import UsageError
from gpumon.model.periods import SECOND, Period

if TYPE_CHECKING:
    from gpumon.accounting.price_file import Price, PriceFile
    from gpumon.config.sheets import WatchedFile

_LAST_YEAR = 2200  # a later day only says that a price has no end

UNKNOWN_COST = "The cost is not known where a GPU's energy is not."
ACROSS_CHANGE = (
    "The cost is not known: a price changed while it ran, and there is no record of how much it had"
    " used by then."
)


class PriceChange(NamedTuple):
    time_ns: int
    day: date
    rates: Rates  # all that hold from then on


class Use(NamedTuple):
    """What was used of GPUs of one model, over a time in which the prices may change."""

    model: str | None
    period: Period
    amounts: Amounts
    until: Mapping[int, Amounts] = {}  # how much of that was used before each change's time


class Prices(NamedTuple):
    """The first three fields are the rates until the first change."""

    kwh: float | None = None
    gpu_hour: float | None = None
    gpu_hour_by_model: Mapping[str, float] = {}
    co2_grams_per_kwh: float | None = None
    pue: float = 1.0
    currency: str | None = None
    changes: tuple[PriceChange, ...] = ()
    has_file: bool = False
    problem: str | None = None  # why the settings or the file give no prices

    @property
    def are_set(self) -> bool:
        """Whether the user has asked for costs."""
        return self.has_file or bool(self.changes or self.problem) or self.first_rates.are_set

    @property
    def first_rates(self) -> Rates:
        return Rates(self.kwh, self.gpu_hour, self.gpu_hour_by_model)

    @property
    def all_rates(self) -> list[Rates]:
        return [self.first_rates, *(change.rates for change in self.changes)]

    @property
    def charges_energy(self) -> bool:
        return any(rates.kwh is not None for rates in self.all_rates)

    @property
    def differ_by_model(self) -> bool:
        return any(rates.gpu_hour_by_model for rates in self.all_rates)

    def at(self, time_ns: int) -> Rates:
        count = bisect_right(self.changes, time_ns, key=lambda change: change.time_ns)
        return self.changes[count - 1].rates if count else self.first_rates

    def change_times(self, period: Period) -> list[int]:
        return [c.time_ns for c in self.changes if period.start_ns < c.time_ns < period.end_ns]

    def cut(self, period: Period) -> list[Period]:
        """Returns the pieces of a period in which no price changes."""
        times = [period.start_ns, *self.change_times(period), period.end_ns]
        return [Period(*pair) for pair in pairwise(times)]

    def within(self, period: Period) -> "Prices":
        """Leaves out the prices of other times, so that a bill names only its own."""
        times = self.change_times(period)
        changes = tuple(change for change in self.changes if change.time_ns in times)
        return self._replace(**self.at(period.start_ns)._asdict(), changes=changes)

    def without_costs(self) -> "Prices":
        return Prices(co2_grams_per_kwh=self.co2_grams_per_kwh, pue=self.pue)

    def cost_at(self, uses: Iterable[tuple[int, str | None, Amounts]]) -> float | None:
        """Takes uses in which no price changes: a time within each, its model and its amounts."""
        if self.problem or not self.are_set:
            return None
        total = 0.0
        for time_ns, model, amounts in uses:
            seconds = amounts.seconds or 0
            cost = self.at(time_ns).cost([(seconds, amounts.joules, model)])
            if cost is None and is_booked(seconds):
                return None
            total += cost or 0
        return total

    def cost_over(self, uses: Iterable[Use]) -> float | None:
        """Prices each use piece by piece. Returns None if the cost of a piece is unknown."""
        if not self.are_set:
            return None
        pieces = []
        for use in uses:
            start_ns, before = use.period.start_ns, Amounts()
            for time_ns in self._changes_for(use):
                if (until := use.until.get(time_ns)) is None:
                    return None
                pieces.append((start_ns, use.model, until.minus(before)))
                start_ns, before = time_ns, until
            rest = use.amounts if before.seconds is None else use.amounts.minus(before)
            pieces.append((start_ns, use.model, rest))
        return self.cost_at(pieces)

    def _changes_for(self, use: Use) -> Iterator[int]:
        """Yields the times within the use at which its own prices change."""
        for time_ns in self.change_times(use.period) if is_booked(use.amounts.seconds) else ():
            old, new = self.at(time_ns - 1), self.at(time_ns)
            if (old.kwh, old.of_an_hour(use.model)) != (new.kwh, new.of_an_hour(use.model)):
                yield time_ns

    def why_unknown(self, models: Iterable[str | None], lacks_energy: bool = True) -> str:
        """The prices must be `within` the time of the unknown cost."""
        if self.problem:
            return f"The cost is not known. {self.problem}"
        models = set(models)
        for rates, days in zip(self.all_rates, self._days_texts(), strict=True):
            if not rates.are_set:
                return (
                    f"The cost is not known, because no price holds{days or ' at that time'}. Add"
                    " a line for that time to the file of --prices."
                )
            if unpriced := sorted(str(each) for each in models if rates.of_an_hour(each) is None):
                remedy = f"Add the model to --gpu_hour_price, or {OTHER_MODELS}=NUMBER."
                if self.has_file:
                    remedy = f"Add a line for the model, or for {OTHER_MODELS}, to --prices."
                return f"The cost is not known for {', '.join(unpriced)}{days}. {remedy}"
        return UNKNOWN_COST if lacks_energy and self.charges_energy else ACROSS_CHANGE

    def money(self, cost: float | None, largest: float | None = None) -> str:
        return formats.money(cost, largest, self.currency)

    def co2_kg(self, kwh: float | None) -> float | None:
        if kwh is None or self.co2_grams_per_kwh is None:
            return None
        return kwh * self.pue * self.co2_grams_per_kwh / 1000

    def __str__(self) -> str:
        texts = zip(self.all_rates, self._days_texts(), strict=True)
        return "; ".join(rates.text(self.currency) + days for rates, days in texts)

    def _days_texts(self) -> list[str]:
        """Says for each of `all_rates` when it holds."""
        days = [change.day for change in self.changes]
        return [f" before {days[0]}" if days else "", *(f" from {day}" for day in days)]


def prices_of(settings: Settings) -> Prices:
    """Reads the file of --prices again if it was edited. Raises UsageError for a mistake."""
    settings.refuse_mistakes(*PRICE_OPTIONS)
    by_model = dict(settings.gpu_hour_price or ())
    other = by_model.pop(OTHER_MODELS, None)
    rest = (settings.co2_grams_per_kwh, settings.pue or 1.0)
    if not settings.prices:
        return Prices(settings.price, other, by_model, *rest, settings.currency)

    from gpumon.accounting.price_file import rates_by_day

    file = _watched(settings.prices, settings.currency).current()
    (_, first), *later = rates_by_day(_with_settings(file.prices, settings))
    changes = tuple(
        PriceChange(_midnight_ns(day), day, rates) for day, rates in later if day.year <= _LAST_YEAR
    )
    return Prices(*first, *rest, file.currency, changes, has_file=True)


def prices_or_problem(settings: Settings) -> Prices:
    """Works like `prices_of`, but after a mistake every cost is unknown, and a note says why."""
    try:
        return prices_of(settings)
    except UsageError as error:
        return Prices(problem=str(error))


def _with_settings(of_file: "list[Price]", settings: Settings) -> "list[Price]":
    """A setting counts as a line with no date. A typed one replaces the file's, at all times."""
    from gpumon.accounting.price_file import Price

    given = {
        "price": [] if settings.price is None else [Price(None, settings.price)],
        "gpu_hour_price": [Price(*pair) for pair in settings.gpu_hour_price or ()],
    }
    prices = []
    for name, own in given.items():
        lines = [line for line in of_file if (line.model is None) == (name == "price")]
        if lines and settings.is_argument(name) and settings.is_argument("prices"):
            raise UsageError(f"Both --{name} and {settings.prices} give that price. Drop one.")
        prices += own if settings.is_argument(name) else own + lines
    return prices


@lru_cache(8)
def _watched(path: Path, currency: str | None) -> "WatchedFile[PriceFile]":
    from gpumon.accounting.price_file import read_price_file
    from gpumon.config.sheets import WatchedFile

    return WatchedFile(path, partial(read_price_file, currency=currency))


def _midnight_ns(day: date) -> int:
    """Uses this machine's zone, so that a visitor's zone does not change a cost."""
    return round(datetime.fromordinal(day.toordinal()).timestamp()) * SECOND
