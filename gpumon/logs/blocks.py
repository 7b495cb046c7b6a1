"""Reads many lines at once, column by column, if they are exactly as gpumon writes them."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from gpumon.logs.header import Header
from gpumon.logs.kinds import GPUMON, READINGS, Column
from gpumon.logs.rows import LoggedGpu, RowParser

BLOCK_LINES = 1000
_LABELS = {"time", "host", "gpu", "uuid", "format_version"}
_WHOLE, _DECIMAL = re.compile(r"[-0-9]*"), re.compile(r"[-0-9.e+]*")


class ColumnSums(NamedTuple):
    samples: int
    low: float
    total: float
    high: float


class Block(NamedTuple):
    """The sums of one GPU's rows among many lines."""

    gpu: LoggedGpu
    times: list[datetime]
    readings: dict[str, ColumnSums]  # only known values count, and every row has `up`


def has_plain_header(parser: RowParser) -> bool:
    """Returns whether the header is the one that gpumon writes."""
    header = parser.header
    return header.kind is GPUMON and header.separator == "," and header.labels.keys() >= _LABELS


def plain_blocks(parser: RowParser, lines: Sequence[str]) -> list[Block] | None:
    """Returns None if any line is unusual. The caller then reads row by row, to find the flaw."""
    text = "".join(lines)
    if not has_plain_header(parser) or text[-1] != "\n" or "\0" in text or "\ufffd" in text:
        return None
    try:
        return [_block(parser, rows) for rows in _by_gpu(parser.header, lines)]
    except (ValueError, csv.Error):
        return None


def _by_gpu(header: Header, lines: Sequence[str]) -> Iterable[list[list[str]]]:
    rows = list(csv.reader(lines))
    if len(rows) != len(lines) or set(map(len, rows)) != {len(header.names)}:
        raise ValueError
    gpu_labels = itemgetter(*(at for name, at in header.labels.items() if name != "time"))
    by_gpu = defaultdict(list)
    for row in rows:
        by_gpu[gpu_labels(row)].append(row)
    return by_gpu.values()


def _block(parser: RowParser, rows: list[list[str]]) -> Block:
    header, columns = parser.header, list(zip(*rows, strict=True))
    readings = {
        column.reading: _sums(columns[at], column)
        for at, column in header.columns.items()
        if any(columns[at])
    }
    stamps = columns[header.labels["time"]]
    is_utc = all(stamp.endswith("+00:00") for stamp in stamps)
    has_up = "up" in readings and readings["up"].samples == len(rows)
    if not (is_utc and has_up and rows[0][header.labels["uuid"]].strip()):
        raise ValueError
    times = list(map(datetime.fromisoformat, stamps))
    return Block(parser.parse([cell.strip() for cell in rows[0]]).gpu, times, readings)


def _sums(cells: Sequence[str], column: Column) -> ColumnSums:
    known = list(filter(None, cells))
    samples, repeats = len(known), 1
    if known.count(known[0]) == samples:  # most columns, such as limits and flags, rarely change
        known, repeats = known[:1], samples
    if not (_WHOLE if column.is_whole else _DECIMAL).fullmatch("".join(known)):
        raise ValueError
    values, metric = list(map(float, known)), READINGS[column.reading]
    sums = ColumnSums(samples, min(values), sum(values) * repeats, max(values))
    if sums.low < metric.low or sums.high > metric.high:
        raise ValueError
    return sums
