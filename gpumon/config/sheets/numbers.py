"""Reads numbers with the decimal marks, thousands marks and currency signs of any country."""

import re
from collections.abc import Iterable

from gpumon.model.currencies import is_currency

LARGEST = 1e15
_CELL = re.compile(
    r"([^\d.,]*)([.,]?\d(?:[\d.,'\u2019 ]*\d)?(?:e[-+]?\d{1,2})?)(?:[.,]-*)?(\D*)", re.I
)
_PLAIN = re.compile(r"\d*(?P<mark>[.,])?\d+(e[-+]?\d+)?", re.I)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\u2019 ])(?:\d{2,3}\1)*\d{3}(?:(?!\1)(?P<mark>[.,])\d+)?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is 1234, or a little over 1
_HOURS = r"(gpu[ _-]?)?(h|hrs?|hours?)"
_PER = re.compile(rf" ?(/|\bper\b) ?({_HOURS}|kwh)$", re.I)


def unit_in(text: str) -> str | None:
    """Returns the currency or the word for hours in a text, or None if it says something else.

    Excel's plain CSV has a space before the sign that is not UTF-8.
    """
    unit = _PER.sub("", text).strip(" \ufffd")
    return unit if not unit or is_currency(unit) or re.fullmatch(_HOURS, unit, re.I) else None


def digits_and_unit(cell: str) -> tuple[str, str] | None:
    """Returns a cell's digits with their marks, and its unit. Returns None for no number."""
    if not (match := _CELL.fullmatch(cell)):
        return None
    before, after = unit_in(match[1].removeprefix("+")), unit_in(match[3])
    is_number = _PLAIN.fullmatch(match[2]) or _GROUPED.fullmatch(match[2])
    if before is None or after is None or not is_number:
        return None
    return match[2], before or after


class Numbers:
    """Reads the numbers of one file. Its clear numbers say what the mark in 1,234 means."""

    def __init__(self, cells: Iterable[str], separator: str) -> None:
        found = filter(None, map(digits_and_unit, cells))
        marks = {_decimal_mark(digits) for digits, _ in found if not _AMBIGUOUS.fullmatch(digits)}
        marks.discard("")
        self._decimal_mark = marks.pop() if len(marks) == 1 else None
        self._separator = separator

    def read(self, cell: str, is_rate: bool) -> float:
        """Raises ValueError with what is wrong."""
        if not (parts := digits_and_unit(cell)):
            if re.match(r"\D*[-\u2212(]\D*\d", cell):
                raise ValueError("is below zero. Write 0 or more")
            raise ValueError(f"is not a number. Write it like {'2.50' if is_rate else '2500'}")
        digits = parts[0]
        is_ambiguous = _AMBIGUOUS.fullmatch(digits)
        mark = self._settled_mark(digits, is_rate) if is_ambiguous else _decimal_mark(digits)
        plain = "".join("." if c == mark else "" if c in ".,'\u2019 " else c for c in digits)
        if (number := float(plain)) > LARGEST:
            raise ValueError("is too large. Correct it")
        return number

    def _settled_mark(self, digits: str, is_rate: bool) -> str:
        """Returns the decimal mark for a number such as 1,234."""
        mark, is_round = digits[-4], digits.endswith("00")
        if self._decimal_mark:
            return self._decimal_mark
        if (self._separator, mark) == (",", "."):
            if not is_round:
                return mark
        elif is_round and not is_rate:
            return ""
        raise ValueError(
            f"may have a decimal mark or a thousands mark. Write {digits.replace(mark, '')}"
            f" or {digits}0"
        )


def _decimal_mark(digits: str) -> str:
    if not (grouped := _GROUPED.fullmatch(digits)):
        return next((mark for mark in ".," if mark in digits), "")
    return grouped["mark"] or {".": ",", ",": "."}.get(grouped[1], "")
