"""Reads the file of --prices, and works out which of its lines hold on each day."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from gpumon.accounting.rates import Rates, model_words
from gpumon.config import parsing
from gpumon.config.parsing import OTHER_MODELS
from gpumon.config.sheets import FIRST_DAY_NAMES, LAST_DAY_NAMES, Column, Kind, Row, read_sheet
from gpumon.model.currencies import is_currency, may_be_same
from gpumon.model.errors import UsageError

MAX_PRICES = 2000
_HOURLY, _ENERGY = "gpu_hour_price", "kwh_price"
_PRICE_WORDS = ("", "price", "rate", "cost")
_HOUR_WORDS = ("", "gpu hour", "gpu h", "hour", "hr", "h", "hourly", "gpu")
_ENERGY_WORDS = ("kwh", "energy", "electricity", "power", "energy kwh", "electricity kwh")
_COLUMNS = (
    Column("from", FIRST_DAY_NAMES, Kind.DAY),
    Column(_HOURLY, [f"{each} {word}" for each in _HOUR_WORDS for word in _PRICE_WORDS], Kind.RATE),
    Column(
        _ENERGY, [f"{each} {word}" for each in _ENERGY_WORDS for word in _PRICE_WORDS], Kind.RATE
    ),
    # This comes after the prices, so that a column named only "GPU" is the model.
    Column("model", ("gpu", "gpus", "gpu model", "gpu type", "gpu name", "type", "card", "name")),
    Column("until", LAST_DAY_NAMES, Kind.DAY),
    Column("currency"),
)
_ANY_MODEL = {"", "-", "*", "all", "any", "default", "others", OTHER_MODELS}


class Price(NamedTuple):
    model: str | None  # None for a kWh
    amount: float
    first_day: date = date.min
    last_day: date = date.max

    @property
    def subject(self) -> str | None:
        """Two prices with the same subject replace each other."""
        return self.model and model_words(self.model)


class PriceFile(NamedTuple):
    prices: list[Price]
    currency: str | None  # if the file names one


def read_price_file(path: Path, currency: str | None = None) -> PriceFile:
    """Raises UsageError for a file with a wrong line, or in another currency than this one."""
    rows = read_sheet(path, _COLUMNS)
    found: dict[tuple[str | None, date], tuple[Price, int]] = {}
    for row in rows:
        currency = _checked_currency(row, currency)
        for price in _prices_in(row):
            earlier, line = found.setdefault((price.subject, price.first_day), (price, row.line))
            if (earlier.amount, earlier.last_day) != (price.amount, price.last_day):
                raise row.error(
                    f"line {line} has another price for {price.model or 'a kWh'} from the same"
                    " day. Give each the day from which it holds, in the column from."
                )
        if len(found) > MAX_PRICES:
            raise row.error(f"the file has over {MAX_PRICES:,} prices. Remove the oldest.")
    if not found:
        raise UsageError(f"{path} has no price. Add a line with a {_HOURLY} or a {_ENERGY}.")
    return PriceFile([price for price, _ in found.values()], currency)


def _prices_in(row: Row) -> Iterator[Price]:
    hourly, energy = row.number(_HOURLY), row.number(_ENERGY)
    if hourly is None and energy is None:
        raise row.error(f"it has no price. Give a {_HOURLY} or a {_ENERGY}, or 0 if it is free.")
    days = row.day("from") or date.min, row.last_day("until") or date.max
    if days[1] < days[0]:
        raise row.error("its last day is before its first day. Correct one of them.")
    if (model := row.text("model")).lower() in _ANY_MODEL:
        model = OTHER_MODELS
    if model_words(model).isspace():
        raise row.error(f"{model!r} is not a GPU's model. Write it like H100, or leave it empty.")
    if hourly is None and model != OTHER_MODELS and model.lower() not in _ENERGY_WORDS:
        raise row.error(
            f"{model} has no {_HOURLY}. Give one, or leave the model empty: the price of a kWh"
            " holds for all models."
        )
    if hourly is not None and model.lower() in _ENERGY_WORDS:
        raise row.error(f"a price of {model} needs a column of its own. Name that {_ENERGY}.")
    if hourly is not None:
        yield Price(model, hourly, *days)
    if energy is not None:
        yield Price(None, energy, *days)


def _checked_currency(row: Row, currency: str | None) -> str | None:
    """Returns the currency that is known after this row."""
    if named := row.text("currency"):
        try:
            named = parsing.currency(named)
        except ValueError as error:
            raise row.error(f"{error}.") from None
        if currency and not may_be_same(named, currency):
            raise row.wrong_currency(named, currency)
    currency = currency or named or None
    for name in (_HOURLY, _ENERGY):
        row.check_currency(name, currency)
        if not currency and is_currency(row.unit(name)):
            currency = parsing.currency(row.unit(name))
    return currency


def rates_by_day(prices: Sequence[Price]) -> Iterator[tuple[date, Rates]]:
    """Yields the rates from `date.min` on, and those of each day on which they change.

    Of the prices that hold for one subject, the one with the latest first day counts.
    """
    in_order = sorted(prices, key=lambda price: price.first_day)
    days = {date.min, *(price.first_day for price in prices)}
    days |= {price.last_day + timedelta(1) for price in prices if price.last_day < date.max}
    before = None
    for day in sorted(days):
        rates = _rates_of(each for each in in_order if each.first_day <= day <= each.last_day)
        if rates != before:
            yield day, rates
        before = rates


def _rates_of(prices: Iterable[Price]) -> Rates:
    latest = {price.subject: price for price in prices}
    by_model = {price.model: price.amount for price in latest.values() if price.model}
    other = by_model.pop(OTHER_MODELS, None)
    return Rates(latest[None].amount if None in latest else None, other, by_model)
