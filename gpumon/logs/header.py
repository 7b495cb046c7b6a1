"""Recognises a header line, which says how to split and name the cells of the lines below it."""

import csv
import re
from typing import NamedTuple

from gpumon.logs.kinds import DMON, GPUMON, KINDS, QUERY, Column, Kind
from gpumon.logs.lines import Unreadable

SPACES = " "
_UNIT = re.compile(r"[\[(]([^\[\]()]*)[\])]$")


class Header(NamedTuple):
    kind: Kind
    separator: str
    names: list[str]  # as the file writes them, for messages
    labels: dict[str, int]  # the position of each label, such as the time or the GPU's index
    columns: dict[int, Column]  # the readings, by their position

    def cells(self, line: str) -> list[str]:
        cells = split(line, self.separator)
        if self.kind is DMON and cells and not cells[0]:
            del cells[0]  # a spreadsheet turns dmon's indent into an empty column
        while len(cells) > len(self.names) and not cells[-1]:
            cells.pop()
        return cells

    def is_units_line(self, line: str) -> bool:
        """Returns whether this is a second header line with units, as dmon writes it."""
        cells = [cell.lower().strip("#[]()° ") for cell in self.cells(line)]
        if any(character.isdigit() for character in line):
            return False
        return "idx" in cells or any(c.unit in cells for c in self.columns.values() if c.unit)


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return line.replace('"', "").split()
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def parse_header(line: str) -> Header | None:
    """Returns None if the line is not a header. Raises Unreadable if the header cannot be used."""
    headers = [
        header
        for separator in (",", ";", "\t", SPACES)
        for kind in KINDS
        if (header := _header(kind, separator, line))
    ]
    best = max(headers, key=lambda header: len(header.labels) + len(header.columns), default=None)
    if best:
        _check(best)
    return best


def _header(kind: Kind, separator: str, line: str) -> Header | None:
    names = split(line, separator)
    if kind is DMON and names[:1] in (["#"], [""]):
        del names[0]
    while names and not names[-1]:
        names.pop()
    positions = {_key(name): position for position, name in enumerate(names)}
    labels = {label: positions[key] for key, label in kind.labels.items() if key in positions}
    columns: dict[str, tuple[int, Column]] = {}
    for key, column in kind.columns.items():
        if key in positions:
            columns.setdefault(column.reading, (positions[key], column))
    is_prose = separator == SPACES and (kind is not DMON or _is_title(line, names, len(columns)))
    if not columns or is_prose or (kind is not QUERY and "gpu" not in labels):
        return None
    return Header(kind, separator, names, labels, dict(columns.values()))


def _is_title(line: str, words: list[str], known: int) -> bool:
    """Returns whether the line is a sentence that only happens to contain column names."""
    return not line.lstrip('" ').startswith("#") and 2 * known < len(words) - 1


def _key(name: str) -> str:
    """Returns a column's name in the form that `Kind` uses."""
    return "_".join(re.findall(r"[^\W_]+", _UNIT.sub("", name).lower()))


def _check(header: Header) -> None:
    keys = [_key(name) for name in header.names]
    if header.kind is DMON and "pid" in keys:
        raise Unreadable(
            "this is nvidia-smi pmon, whose rows are processes, not GPUs. Log with nvidia-smi dmon"
        )
    if header.kind is GPUMON and not {"command", "mig_instance"}.isdisjoint(keys):
        raise Unreadable("its rows are not those of GPUs. Export with --measurement gpu")
    for position in (*header.labels.values(), *header.columns):
        # nvidia-smi repeats a field that is asked for twice, with the same values.
        if keys.count(keys[position]) > 1 and header.kind is not QUERY:
            raise Unreadable(f"two columns are named {header.names[position]!r}. Remove one")
    for position, column in header.columns.items():
        unit = _UNIT.search(name := header.names[position])
        if unit and column.unit and unit[1].lower().strip("° ") != column.unit:
            raise Unreadable(
                f"the column {name!r} is not in the unit that {header.kind.name} logs use."
                " Use the log as it was written, or remove the column"
            )
