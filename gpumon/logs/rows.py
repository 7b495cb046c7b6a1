"""Turns the cells of one line into a Row."""

import unicodedata
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from gpumon.logs.header import Header
from gpumon.logs.kinds import GPUMON, READINGS
from gpumon.logs.numbers import Numbers, is_missing
from gpumon.logs.times import TimeLost, Times
from gpumon.model.points import MAX_TAG_LENGTH, printable
from gpumon.outputs.csv_file import FORMAT_VERSION

MAX_CACHED_CELLS = 500  # for each column
_IDS = ("uuid", "bus", "serial")
_TOTAL_ROW_LABELS = {"total", "totals", "sum", "average", "mean"}


class LoggedGpu(NamedTuple):
    """What a log says about the GPU that a row belongs to."""

    host: str | None
    number: int | None  # NVML's index
    id: str | None  # its UUID, or else its PCI address or serial number
    model: str | None


class Row(NamedTuple):
    time: datetime | None  # gpumon's logs have UTC, and nvidia-smi's have local time with no zone
    gpu: LoggedGpu
    readings: dict[str, float]  # as in READINGS; an unknown reading is absent

    @property
    def is_down(self) -> bool:
        return not self.readings.get("up", len(self.readings))


class RowParser:
    """Parses the rows below one header. `warn` takes a topic and a message."""

    def __init__(self, header: Header, warn: Callable[[str, str], None]) -> None:
        self.header = header
        self._warn = warn
        self._numbers = Numbers(header.separator)
        self._times = Times(is_utc=header.kind is GPUMON)
        self._columns: list[tuple[int, str, dict[str, float | None]]] = [
            (at, column.reading, {}) for at, column in header.columns.items()
        ]
        self._known_gpus: dict[tuple[str | None, int], LoggedGpu] = {}

    def parse(self, cells: list[str]) -> Row:
        """Raises ValueError with the cause and the remedy."""
        header = self.header
        if len(cells) != len(header.names):
            raise ValueError(
                f"it has {len(cells)} cells where the header has {len(header.names)}."
                " Mend or remove the line"
            )
        if cells[0].lower() in _TOTAL_ROW_LABELS:
            raise ValueError("it sums up other rows. Remove the line")
        labels = {name: cells[at] for name, at in header.labels.items()}
        _check_version(labels.get("format_version"))
        readings = self._readings(cells)
        return Row(self._time(labels), self._gpu(labels), readings)

    def _readings(self, cells: list[str]) -> dict[str, float]:
        readings = {}
        for at, name, cache in self._columns:
            if cell := cells[at]:
                if cell not in cache:  # most cells repeat, and parsing them is most of the work
                    if len(cache) >= MAX_CACHED_CELLS:
                        cache.clear()
                    cache[cell] = self._reading(at, cells)
                if (value := cache[cell]) is not None:
                    readings[name] = value
        return readings

    def _reading(self, at: int, cells: list[str]) -> float | None:
        column = self.header.columns[at]
        try:
            value = self._numbers.read(cells[at], column, cells)
        except ValueError as error:
            raise ValueError(f"{_quoted(cells[at])} in {self.header.names[at]} {error}") from None
        metric = READINGS[column.reading]
        if value is not None and metric.low <= value * column.scale <= metric.high:
            return value * column.scale
        if value:  # a board without the sensor answers 0
            what = f"{_quoted(cells[at])} in {self.header.names[at]}"
            self._warn(metric.name, f"{what} is impossible. Such values are left out")
        return None

    def _time(self, labels: dict[str, str]) -> datetime | None:
        cell = labels.get("time", "")
        if "date" in labels and "clock" in labels:
            cell = f"{labels['date']} {labels['clock']}"
        if is_missing(cell):
            return None
        try:
            return self._times.read(cell)
        except ValueError as error:
            raise ValueError(f"{_quoted(cell)} {error}") from None
        except TimeLost:
            self._warn(
                "time",
                f"only {_quoted(cell)} is left of the time, so such rows have none. To keep"
                " them, save times from the spreadsheet as YYYY-MM-DD HH:MM:SS",
            )
            return None

    def _gpu(self, labels: dict[str, str]) -> LoggedGpu:
        host, model = _text(labels.get("host")), _text(labels.get("model"))
        number = _index(labels["gpu"]) if "gpu" in labels else None
        identity = next(filter(None, (_text(labels.get(name)) for name in _IDS)), None)
        if number is None:
            if not identity and labels.get("count") != "1":
                self._warn(
                    "identity",
                    "nothing says which GPU this is, so GPUs of one model count as one."
                    " Add index to --query-gpu",
                )
            return LoggedGpu(host, None, identity, model)
        # The row of a lost GPU may have nothing but its index.
        uuid = _text(labels.get("uuid"))
        known = self._known_gpus.get((uuid or host, number))
        gpu = known or LoggedGpu(host, number, identity, model)
        self._known_gpus[uuid or host, number] = self._known_gpus[gpu.host, number] = gpu
        return gpu


def _check_version(cell: str | None) -> None:
    version = (cell or "").replace(",", ".").partition(".")[0]
    if version not in ("", str(FORMAT_VERSION)):
        raise ValueError(
            f"its format_version is {_quoted(version)}, and this gpumon reads {FORMAT_VERSION}."
            " Update gpumon"
        )


def _index(cell: str) -> int | None:
    if cell.startswith("[") and is_missing(cell):
        return None
    whole, _, fraction = cell.replace(",", ".").partition(".")
    if not whole.isdecimal() or len(whole) > 4 or fraction.strip("0"):
        raise ValueError(f"{_quoted(cell)} is not a GPU's index. Correct it, or remove the line")
    return int(whole)


@lru_cache(256)
def _text(cell: str | None) -> str | None:
    if cell is None or is_missing(cell):
        return None
    is_escaped = cell.startswith(("'=", "'+", "'-", "'@"))  # see spreadsheet_safe
    text = unicodedata.normalize("NFC", " ".join(cell[is_escaped:].split()))
    return printable(text)[:MAX_TAG_LENGTH]


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else f"{cell[:40]}...")
