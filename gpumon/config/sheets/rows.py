"""One line of a file, whose cells are read by the names of their columns."""

import re
from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path
from typing import NamedTuple, TypeVar

from gpumon.config.sheets.columns import Column, Kind, unit_of
from gpumon.config.sheets.days import Days
from gpumon.config.sheets.numbers import Numbers, digits_and_unit
from gpumon.model.currencies import is_currency, may_be_same
from gpumon.model.errors import UsageError

Value = TypeVar("Value")
MAX_CELL_LENGTH = 200
NO_VALUE = ("", "-", "\u2013", "\u2014", "n/a")  # in a column of numbers or dates
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A|#{5,}")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


class Sheet(NamedTuple):
    """What all rows of a file share."""

    path: Path
    columns: Mapping[str, Column]  # those that the file has, by name
    headings: Mapping[str, str]
    numbers: Numbers
    days: Days


class Row(NamedTuple):
    """Each method raises UsageError for a wrong cell. A missing column has empty cells."""

    sheet: Sheet
    line: int
    cells: Mapping[str, str]

    def has(self, name: str) -> bool:
        return name in self.sheet.columns

    def text(self, name: str) -> str:
        if "\ufffd" in (cell := self.cells.get(name, "")):
            raise self.error(f'{cell!r} is not UTF-8 text. Save the file as "CSV UTF-8".')
        if SPREADSHEET_ERROR.fullmatch(cell):
            raise self.error(f"{cell!r} is an error of the spreadsheet. Correct that cell.")
        if _CONTROL.search(cell):
            raise self.error(f"{cell!r} has a control character. Type it again.")
        return cell

    def number(self, name: str) -> float | None:
        is_rate = self.has(name) and self.sheet.columns[name].kind is Kind.RATE
        return self._read(name, lambda cell: self.sheet.numbers.read(cell, is_rate))

    def unit(self, name: str) -> str:
        """Returns the currency or the word for hours beside the number, or in its heading."""
        _, unit = digits_and_unit(self.cells.get(name, "")) or ("", "")
        return unit or unit_of(self.sheet.headings.get(name, ""))

    def check_currency(self, name: str, currency: str | None) -> None:
        """Refuses an amount in another currency than that of the costs."""
        unit = self.unit(name)
        if currency and is_currency(unit) and not may_be_same(unit, currency):
            raise self.wrong_currency(unit, currency)

    def wrong_currency(self, found: str, currency: str) -> UsageError:
        return self.error(
            f"this amount is in {found}, but costs are in {currency}. gpumon converts no"
            " currencies: write all amounts in one."
        )

    def day(self, name: str) -> date | None:
        """A month or a year means its first day."""
        return self._read(name, lambda cell: self.sheet.days.read(cell)[0])

    def last_day(self, name: str) -> date | None:
        """A month or a year means its last day."""
        return self._read(name, lambda cell: self.sheet.days.read(cell)[1])

    def error(self, cause_and_remedy: str) -> UsageError:
        return line_error(self.sheet.path, self.line, cause_and_remedy)

    def _read(self, name: str, parse: Callable[[str], Value]) -> Value | None:
        if (cell := self.cells.get(name, "")).lower() in NO_VALUE:
            return None
        try:
            return parse(cell)
        except ValueError as error:
            raise self.error(f"{cell!r} under {self.sheet.headings[name]!r} {error}.") from None


def line_error(path: Path, line: int, cause_and_remedy: str) -> UsageError:
    return UsageError(f"{path}, line {line}: {cause_and_remedy}")
