"""Turns a file into lines of cells."""

import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpumon.config.sheets.rows import line_error
from gpumon.model.errors import UsageError

MAX_BYTES = 2_000_000
SEPARATORS = ",;\t|"
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls
_SAVE_AS_CSV = 'In the spreadsheet, save it as "CSV UTF-8".'
# Excel's plain CSV has one byte for each of €, £ and ¥. Within a word, it may be a letter.
_LETTER = rb"[A-Za-z\x80-\x9f\xa1-\xff]"
_WINDOWS_SIGN = re.compile(rb"(?<!%b)[\x80\xa3\xa5](?!%b)" % (_LETTER, _LETTER))
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\x1a]")


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def read_text(path: Path) -> str:
    try:
        # A named pipe with no writer must not block the caller.
        with open(path, "rb", opener=lambda name, how: os.open(name, how | os.O_NONBLOCK)) as file:
            os.set_blocking(file.fileno(), True)
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. Check the path and the permissions."
        ) from None
    if content.startswith(_WORKBOOK_STARTS):
        raise UsageError(f"{path} is a workbook, and gpumon reads CSV. {_SAVE_AS_CSV}")
    if len(content) > MAX_BYTES:
        raise UsageError(
            f"{path} is over {MAX_BYTES // 10**6} MB. Name the right file, or shorten it."
        )
    text = _decoded(content)
    if "\0" in text:
        raise UsageError(f"{path} is not a text file. {_SAVE_AS_CSV}")
    return _INVISIBLE.sub("", text)


def _decoded(content: bytes) -> str:
    import webencodings

    text, encoding = webencodings.decode(content, "utf-8")
    if "\ufffd" in text and encoding.name == "utf-8":
        content = _WINDOWS_SIGN.sub(lambda sign: sign[0].decode("cp1252").encode(), content)
        text, _ = webencodings.decode(content, "utf-8")
    return str(text)


def split_lines(path: Path, text: str, separator: str) -> Iterator[Line]:
    """Yields each line that has a cell with text. A quoted cell may go on in further lines."""
    ended = text + "\n\ufeff"  # the mark ends up inside a cell whose quote is never closed
    reader = csv.reader(io.StringIO(ended, None), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if cells == ["\ufeff"]:
                return
            if cells and cells[-1].endswith("\ufeff"):
                raise csv.Error
            if any(cells := [" ".join(cell.split()) for cell in cells]):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error:
        raise line_error(
            path, number, "a quote is not closed, or a cell is far too long. Correct the line."
        ) from None
