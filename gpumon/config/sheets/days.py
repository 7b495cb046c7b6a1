"""Reads a day, a month or a year, as spreadsheets write them in different countries."""

import calendar
import re
from collections.abc import Iterable
from datetime import date, timedelta

from gpumon.model.calendar import MONTH_NAMES

_REMEDY = "Write it like 2026-11-30"
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_MIDNIGHT = re.compile(r"[t ](0?0:00(:00([.,]0+)?)?|12:00(:00)? ?am)$")
_YEAR_LAST = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d\d|\d{4})")


class Days:
    """Reads the dates of one file. Its clear dates say whether 01/02/2026 has the day first."""

    def __init__(self, cells: Iterable[str]) -> None:
        found = filter(None, (_YEAR_LAST.fullmatch(_plain(cell)) for cell in cells))
        pairs = [(int(match[1]), int(match[3])) for match in found if match[2] != "."]
        orders = {
            first > 12 for first, second in pairs if min(first, second) <= 12 < max(first, second)
        }
        self._is_day_first = orders.pop() if len(orders) == 1 else None

    def read(self, cell: str) -> tuple[date, date]:
        """Returns the first and the last day that the cell means. Raises ValueError."""
        if ":" in (text := _plain(cell)):
            raise ValueError(f"has a time of day, and only whole days count. {_REMEDY}")
        numbers = self._year_first(text)
        try:
            year, month, day = (*numbers, None, None)[:3]
            if year is None or len(numbers) > 3 or not 1970 <= year <= 9999:
                raise ValueError
            if month is None:
                return date(year, 1, 1), date(year, 12, 31)
            if day is None:
                return date(year, month, 1), date(year, month, calendar.monthrange(year, month)[1])
            return date(year, month, day), date(year, month, day)
        except (ValueError, OverflowError):
            raise ValueError(f"is not a date. {_REMEDY}") from None

    def _year_first(self, text: str) -> list[int]:
        """Returns the year, and the month and the day if the text has them, or else nothing."""
        if re.fullmatch(r"[3-7]\d{4}([.,]0+)?", text):  # a date in a cell with a number's format
            return list((_SPREADSHEET_EPOCH + timedelta(int(text[:5]))).timetuple()[:3])
        if re.fullmatch(r"\d{8}", text):
            return [int(text[:4]), int(text[4:6]), int(text[6:])]
        if match := _YEAR_LAST.fullmatch(text):
            return self._reversed(int(match[1]), match[2], int(match[3]), match[4])
        if re.fullmatch(r"\d{4}([./年-] ?\d\d?([./月-] ?\d\d?)?[.月日]?)?", text):
            return list(map(int, re.findall(r"\d+", text)))
        if match := re.fullmatch(r"(\d\d?)[./-](\d{4})", text):
            return [int(match[2]), int(match[1])]
        return _with_month_name(text)

    def _reversed(self, first: int, mark: str, second: int, year: str) -> list[int]:
        if mark == "-" and len(year) == 2:
            raise ValueError(f"may have the year first or last. {_REMEDY}")
        is_clear = mark == "." or first == second or max(first, second) > 12
        if not is_clear and self._is_day_first is None:
            raise ValueError(f"may have the day or the month first. {_REMEDY}")
        is_day_first = second <= 12 if is_clear else self._is_day_first
        return [_year(year), *((second, first) if is_day_first else (first, second))]


def _with_month_name(text: str) -> list[int]:
    words, numbers = re.findall(r"[^\W\d]{3,}", text), re.findall(r"\d+", text)
    months = [
        n for n, name in enumerate(MONTH_NAMES, 1) if words and name.lower().startswith(words[0])
    ]
    if len(words) != 1 or not months:
        return []
    if len(numbers) == 2:
        day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
        return [_year(year), months[0], int(day)]
    # Excel shows a month as Nov-26.
    is_month = len(numbers) == 1 and (len(numbers[0]) == 4 or re.fullmatch(r"\w{3}-\d\d", text))
    return [_year(numbers[0]), months[0]] if is_month else []


def _year(digits: str) -> int:
    return int(digits) + (2000 if len(digits) == 2 else 0)


def _plain(cell: str) -> str:
    return _MIDNIGHT.sub("", _WEEKDAY.sub("", cell.lower()))
