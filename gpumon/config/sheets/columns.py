"""The columns that a file may have, and how the cells of its header are matched to them."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from gpumon.config.sheets.numbers import unit_in
from gpumon.model.currencies import is_currency

FIRST_DAY_NAMES = (
    *("from", "since", "start", "starts", "begin", "date", "day", "first day", "start date"),
    *("from date", "valid from", "valid since", "effective", "effective from", "effective date"),
)
LAST_DAY_NAMES = (
    *("to", "until", "till", "through", "end", "ends", "last day", "end date", "to date"),
    *("valid to", "valid until", "effective to", "expires"),
)
_NOTE = re.compile(r"\W*(note|comment|remark|description)", re.IGNORECASE)
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_WORD = re.compile(r"[^\W_]+|[^\w\s/().,:*#'\"\[\]\ufffd-]")
_FILLERS = {"per", "in", "of", "for", "a", "an", "the", "one"}


class Kind(Enum):
    TEXT = auto()
    DAY = auto()
    NUMBER = auto()  # an amount, such as a budget. Nobody writes one with three decimals
    RATE = auto()  # a price, which may well be 2.500


class Column(NamedTuple):
    name: str
    synonyms: Sequence[str] = ()
    kind: Kind = Kind.TEXT
    is_required: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.kind in (Kind.NUMBER, Kind.RATE)


class Headings:
    """Finds a column by its heading, whatever the letter case, spacing and order of the words."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = {
            key: column
            for column in columns
            for name in (column.name, *column.synonyms)
            for key in _keys(name)
        }

    def column_of(self, heading: str) -> Column | None:
        if column := self._find(heading):
            return column
        column = self._find(_BRACKETS.sub(" ", heading))
        # Brackets may change what a number means, as in "price (cents)".
        is_plain = all(unit_in(text) is not None for text in _BRACKETS.findall(heading))
        return column if column and (is_plain or not column.is_numeric) else None

    def _find(self, heading: str) -> Column | None:
        return next((self._columns[key] for key in _keys(heading) if key in self._columns), None)


def is_note(heading: str) -> bool:
    return bool(_NOTE.match(heading))


def unit_of(heading: str) -> str:
    """Returns the currency that a heading names, or else the unit in its brackets."""
    units = [*map(unit_in, _BRACKETS.findall(heading)), *filter(is_currency, _words(heading))]
    return next(filter(None, units), "")


def _words(heading: str) -> list[str]:
    return _WORD.findall(heading)


def _keys(heading: str) -> list[str]:
    words = [word for word in _words(heading.lower()) if word not in _FILLERS]
    words = [word for word in words if not is_currency(word)] or words
    return ["".join(words), " ".join(sorted(words))] if words else []
