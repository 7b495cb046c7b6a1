"""Reads numbers as nvidia-smi writes them and as spreadsheets write them back."""

import re

from gpumon.logs.kinds import READINGS, Column

MAX_LENGTH = 50
_MISSING = {"", "-", "n/a", "na", "#n/a", "nan"}
_WORDS = {"active": 1.0, "not active": 0.0}
_NUMBER = re.compile(r"([-+]?[0-9][0-9.,'\s]*(?:e[-+]?[0-9]+)?|[-+]?inf)\s*°?([a-z%/]*)")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")  # 1,234 is 1234 or a little over 1
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,'\s])[0-9]{3}(?:\1[0-9]{3})*(?!\1)([.,][0-9]+)?")
_FRACTION = re.compile(r"[0-9]+([.,])(?:[0-9]{1,2}|[0-9]{4,})(?:\s*[W%])?")


def is_missing(cell: str) -> bool:
    """Returns whether a cell has no value. nvidia-smi then writes the reason in brackets."""
    return cell.lower() in _MISSING or (cell[0] == "[" and cell[-1] == "]")


class Numbers:
    """Reads the numbers of one file, and remembers its decimal mark."""

    def __init__(self, separator: str) -> None:
        self._decimal_mark = "." if separator == "," else None

    def read(self, cell: str, column: Column, row: list[str]) -> float | None:
        """Returns the number in the column's unit. Raises ValueError with what is wrong."""
        if cell.isdecimal():
            return float(cell)
        if is_missing(cell):
            return None
        text = cell.lower().replace("\u2212", "-")
        if text in _WORDS and column.reading.startswith("throttle"):
            return _WORDS[text]
        text = text.removeprefix("p") if column.reading == "pstate" else text
        if len(text) > MAX_LENGTH or not (match := _NUMBER.fullmatch(text)):
            raise ValueError("is not a number. Correct it, or empty the cell")
        if match[2] not in ("", column.unit):
            raise ValueError("is not in the column's unit. Correct it, or empty the cell")
        plain = self._without_marks(match[1].rstrip(), column, row)
        try:
            value = float(plain)
        except ValueError:
            raise ValueError("is not a number. Correct it, or empty the cell") from None
        if column.is_whole and value % 1 > 0:  # a spreadsheet may have turned 47 % into 0.47
            raise ValueError("should be a whole number. Save the column as it was written")
        return value

    def _without_marks(self, digits: str, column: Column, row: list[str]) -> str:
        """Removes the thousands separators, and turns a decimal comma into a point."""
        if ambiguous := _AMBIGUOUS.fullmatch(digits):
            is_decimal = self._is_decimal(digits, ambiguous[1], column, row)
            return digits.replace(ambiguous[1], "." if is_decimal else "")
        if grouped := _GROUPED.fullmatch(digits):
            digits = digits.replace(grouped[1], "")
        return digits.replace(",", ".")

    def _is_decimal(self, digits: str, mark: str, column: Column, row: list[str]) -> bool:
        """Returns whether the mark in a number such as 1,234 is a decimal mark."""
        if float(digits.replace(mark, "")) * column.scale > READINGS[column.reading].high:
            return True
        if column.is_whole and not digits.endswith("000"):
            return False
        # A version such as 9.0 keeps its point in any language, so a comma is better evidence.
        if marks := {fraction[1] for fraction in map(_FRACTION.fullmatch, row) if fraction}:
            self._decimal_mark = "," if "," in marks else self._decimal_mark or "."
        if not self._decimal_mark:
            raise ValueError(
                "may have a decimal mark or a thousands separator. Save the file with commas"
                " between cells, decimal points and no thousands separators"
            )
        return mark == self._decimal_mark
