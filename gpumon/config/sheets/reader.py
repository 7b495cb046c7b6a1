"""Finds the header of a file, and gives the lines below it as rows."""

import contextlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gpumon.config.parsing import closest
from gpumon.config.sheets.columns import Column, Headings, Kind, is_note
from gpumon.config.sheets.days import Days
from gpumon.config.sheets.numbers import Numbers, digits_and_unit
from gpumon.config.sheets.rows import (
    MAX_CELL_LENGTH,
    NO_VALUE,
    SPREADSHEET_ERROR,
    Row,
    Sheet,
    line_error,
)
from gpumon.config.sheets.text import SEPARATORS, Line, read_text, split_lines
from gpumon.model.errors import UsageError

MAX_TITLE_LINES = 20
MAX_COLUMNS = 200


class _Header(NamedTuple):
    line: Line
    separator: str
    columns: dict[int, Column]  # by the index of the cell

    @property
    def rank(self) -> tuple[int, bool]:
        """A title such as "Prices" may name a column too, but it has only one cell."""
        return len({column.name for column in self.columns.values()}), self.line.filled > 1


def read_sheet(path: Path, columns: Sequence[Column]) -> list[Row]:
    """Returns the rows below the header, without empty lines and comments. Raises UsageError."""
    text = read_text(path)
    header = _find_header(path, text, columns)
    _check_header(path, header, columns)
    lines = [
        line
        for line in split_lines(path, text, header.separator)
        if line == header.line or not _is_comment(line)
    ]
    place = lines.index(header.line)
    if place:
        _check_title(path, lines[place - 1], header)
    lines = [line for line in lines[place + 1 :] if line.cells != header.line.cells]
    for line in lines:
        _check_line(path, line, header)
    _check_other_columns(path, header, lines, columns)

    def cells_of(*kinds: Kind) -> list[str]:
        indices = [index for index, column in header.columns.items() if column.kind in kinds]
        return [_cell(line, index) for line in lines for index in indices]

    sheet = Sheet(
        path,
        {column.name: column for column in header.columns.values()},
        {column.name: header.line.cells[index] for index, column in header.columns.items()},
        Numbers(cells_of(Kind.NUMBER, Kind.RATE), header.separator),
        Days(cells_of(Kind.DAY)),
    )
    rows = [
        Row(sheet, line.number, {c.name: _cell(line, i) for i, c in header.columns.items()})
        for line in lines
    ]
    return [row for row in rows if any(row.cells.values())]


def _find_header(path: Path, text: str, columns: Sequence[Column]) -> _Header:
    """Returns the first line that names the most columns, with any of the separators."""
    headings, found = Headings(columns), []
    for separator in SEPARATORS:
        with contextlib.suppress(UsageError):  # with the right separator, it is raised again later
            for line in islice(split_lines(path, text, separator), MAX_TITLE_LINES + 1):
                cells = enumerate(cell[:MAX_CELL_LENGTH] for cell in line.cells[:MAX_COLUMNS])
                named = {i: column for i, cell in cells if (column := headings.column_of(cell))}
                found += [_Header(line, separator, named)] if named else []
    if not found:
        raise UsageError(
            f"{path} has no header that gpumon knows. Begin it with a line that names, in English,"
            f" {_names(columns)}."
        )
    return max(found, key=lambda header: header.rank)


def _check_header(path: Path, header: _Header, columns: Sequence[Column]) -> None:
    number, cells = header.line
    seen: dict[str, str] = {}
    for index, column in header.columns.items():
        if column.name in seen:
            both = f"{seen[column.name]!r} and {cells[index]!r}"
            raise line_error(path, number, f"{both} both mean {column.name}. Remove one column.")
        seen[column.name] = cells[index]
    for column in columns:
        if column.is_required and column.name not in seen:
            cause = f"the header has no column {column.name}. This file takes {_names(columns)}."
            raise line_error(path, number, cause)


def _check_title(path: Path, above: Line, header: _Header) -> None:
    """Refuses a full row just above the header. Sorting a sheet can move rows there."""
    is_full = above.filled >= max(2, header.line.filled) and not above.cells[0].endswith(":")
    if is_full and above.number + 1 == header.line.number:
        raise line_error(
            path,
            above.number,
            "this row is above the header. Move it below, or put an empty line after a title.",
        )


def _check_line(path: Path, line: Line, header: _Header) -> None:
    if any(len(_cell(line, index)) > MAX_CELL_LENGTH for index in header.columns):
        raise line_error(
            path, line.number, f"a cell is over {MAX_CELL_LENGTH} characters. Shorten it."
        )
    width = len(header.line.cells)
    named_width = max(index for index, cell in enumerate(header.line.cells, 1) if cell)
    may_be_split = header.separator == "," and any(
        column.is_numeric
        and _cell(line, index)[-1:].isdecimal()
        and _cell(line, index + 1).isdecimal()
        for index, column in header.columns.items()
    )
    if may_be_split and (len(line.cells) > width or any(line.cells[named_width:])):
        raise line_error(
            path,
            line.number,
            "a comma seems to split a number into two cells. Write it like 2.50 or 2500.",
        )
    if any(line.cells[width:]):
        raise line_error(
            path,
            line.number,
            "it has more cells than the header. Name each column, and put quotes around a cell"
            f" that has {header.separator!r}.",
        )


def _check_other_columns(
    path: Path, header: _Header, lines: Sequence[Line], columns: Sequence[Column]
) -> None:
    """Other columns are ignored, unless one looks like a column that the file lacks."""
    lacking = [column for column in columns if column not in header.columns.values()]
    for index, heading in enumerate(header.line.cells[:MAX_COLUMNS]):
        if index in header.columns or is_note(heading):
            continue
        cells = [_cell(line, index)[:MAX_CELL_LENGTH] for line in lines[:MAX_TITLE_LINES]]
        cells = [cell for cell in cells if cell.lower() not in NO_VALUE]
        if meant := [column for column in lacking if cells and _looks_like(column, heading, cells)]:
            names = " or ".join(column.name for column in meant)
            raise line_error(
                path,
                header.line.number,
                f"gpumon does not know the column {heading[:MAX_CELL_LENGTH]!r}. Name it {names},"
                ' or begin its name with "note" to have it ignored.',
            )


def _looks_like(column: Column, heading: str, cells: list[str]) -> bool:
    if closest(heading[:MAX_CELL_LENGTH], [column.name, *column.synonyms]):
        return True
    if column.is_numeric:
        numbers_the_rows = cells == [str(number + 1) for number in range(len(cells))]
        return not numbers_the_rows and all(map(digits_and_unit, cells))
    return column.kind is Kind.DAY and all(map(_is_date, cells))


def _is_date(cell: str) -> bool:
    try:
        return not cell.isdecimal() and bool(Days(["30/11/2026"]).read(cell))
    except ValueError:
        return False


def _is_comment(line: Line) -> bool:
    """A comment begins with #. An error of a spreadsheet, such as #REF!, is not one."""
    return line.cells[0].startswith("#") and not SPREADSHEET_ERROR.fullmatch(line.cells[0])


def _cell(line: Line, index: int) -> str:
    return line.cells[index] if index < len(line.cells) else ""


def _names(columns: Sequence[Column]) -> str:
    return f"the columns {', '.join(column.name for column in columns)}"
