"""Reads a log line by line: finds its headers, and says where it cannot be read."""

import os
import re
from collections.abc import Iterator

from gpumon.logs.header import SPACES, Header, parse_header
from gpumon.logs.kinds import OURS
from gpumon.logs.numbers import is_missing
from gpumon.logs.rows import LoggedGpu, Row, RowParser
from gpumon.model.errors import UsageError, log
from gpumon.model.points import printable
from gpumon.outputs.csv_file import MAX_LINE_BYTES

MAX_BYTES = 4 * 10**9
MAX_GPUS = 10_000
MAX_LINES_ABOVE_HEADER = 100

_NOT_TEXT = re.compile(r"[\0\udc80-\udcff]")
_BLANK = re.compile(r"[\s,;\"]*|```\w*\s*")
_COMMENT = re.compile(r"\"?#(\s|[,;]|$)")
_COMPLAINT = re.compile(
    r"\"?(Unable to determine the device|Failed to initialize NVML|NVIDIA-SMI has failed"
    r"|No devices were found)"
)
_TOO_LARGE = f"it is over {MAX_BYTES // 10**9} GB. Split it, with the header above each part"


class LogReader:
    """Iterate over it once. Raises UsageError, with the file and the line."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = printable(os.fspath(path))
        self.kind: str | None = None
        self._path = path
        self._line_number = 0
        self._warnings: dict[str, str] = {}
        self._parser: RowParser | None = None
        self._above_header: list[str] = []
        self._header_line = ""
        self._widest_end = ""
        self._gpus: set[LoggedGpu] = set()

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def __iter__(self) -> Iterator[Row]:
        try:
            for line in self._lines():
                if row := self._take(line):
                    yield row
        except OSError as error:
            raise UsageError(f"Cannot read {self.name}: {error.strerror}. Name a log.") from None
        except ValueError as error:
            raise UsageError(self._located(str(error))) from None
        if not self._parser:
            raise UsageError(self._no_header())
        for warning in self.warnings:
            log.warning("%s", warning)

    def _lines(self) -> Iterator[str]:
        with open(self._path, encoding="utf-8-sig", errors="surrogateescape") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise ValueError(_TOO_LARGE)
            size = 0  # a pipe has none to ask for
            while line := file.readline(MAX_LINE_BYTES):
                self._line_number += 1
                if (size := size + len(line)) > MAX_BYTES:
                    raise ValueError(_TOO_LARGE)
                if len(line) == MAX_LINE_BYTES:
                    raise ValueError("it is far longer than any line of a GPU log. Name a log")
                yield line
                if len(self._above_header) > MAX_LINES_ABOVE_HEADER or line[-1] != "\n":
                    return  # what a writer adds to an unfinished line is not a line

    def _take(self, line: str) -> Row | None:
        if _BLANK.fullmatch(line):
            return None
        try:
            return self._read(line)
        except ValueError:
            if line.endswith("\n") or not self._parser:
                raise
            self._warn("cut", "the last line seems cut short, and is left out")
            return None

    def _read(self, line: str) -> Row | None:
        if ("\0" in line or not line.isascii()) and _NOT_TEXT.search(line):
            raise ValueError("it is not UTF-8 text. Unpack the file, or save it as CSV in UTF-8")
        if line == self._header_line:
            return None
        if not self._parser:
            if header := parse_header(line):
                self._start(header, line)
            else:
                self._above_header.append(line)
            return None
        try:
            return self._row(self._parser, line)
        except ValueError:
            if self._parser.header.is_units(line):
                return None
            if not line.endswith("\n"):
                raise
            if header := parse_header(line):
                self._start(header, line)
            elif _COMPLAINT.match(line):
                self._note_complaint(line)
            elif not _COMMENT.match(line):
                raise
            return None

    def _start(self, header: Header, line: str) -> None:
        if self._gpus and self.kind != header.kind.name:
            raise ValueError("another kind of log starts here. Keep each in a file of its own")
        for above in self._above_header:
            if _is_row(header, above):
                raise ValueError("there are readings above this first header. Move it to the top")
            if _COMPLAINT.match(above):
                self._note_complaint(above)
        self._above_header.clear()
        self.kind, self._header_line = header.kind.name, line
        self._parser = RowParser(header, self._warn)
        self._widest_end = ""

    def _row(self, parser: RowParser, line: str) -> Row:
        cells = parser.header.cells(line)
        if not line.endswith("\n") and not self._ends_whole(parser.header, line, cells):
            raise ValueError("it is cut short")
        row = parser.parse(cells)
        end = line.rstrip() if parser.header.separator == SPACES else cells[-1]
        if len(end) > len(self._widest_end) and not is_missing(end):
            self._widest_end = end
        self._gpus.add(row.gpu)
        if len(self._gpus) > MAX_GPUS:
            raise ValueError(f"the log has over {MAX_GPUS:,} GPUs. Split it by host")
        return row

    def _ends_whole(self, header: Header, line: str, cells: list[str]) -> bool:
        """For a last line with no line end, which a crash leaves but so do some editors."""
        last, widest = "".join(cells[-1:]), self._widest_end
        if header.separator == SPACES:  # dmon pads its lines to one length
            return line[-1] == " " or len(line) >= len(widest or self._header_line.rstrip())
        if header.kind is not OURS and len(cells) > 1 and ", " not in self._header_line:
            return True  # not as nvidia-smi writes it, so a spreadsheet has saved it
        if len(cells) - 1 in header.columns and last and not last[-1].isdigit():
            return last[-1] != "."  # a unit or an excuse, which is refused if it is incomplete
        if len(cells) - 1 in (*header.columns, *header.labels.values()):
            has_lost_unit = bool(widest) and last[-1:].isdigit() and widest[-1] in "%BWz"
            return len(last) >= max(1, len(widest)) and not has_lost_unit
        return True

    def _note_complaint(self, line: str) -> None:
        said = printable(line.strip(' \n",;.')[:120])
        self._warn("complaint", f"samples are missing, for nvidia-smi said: {said}")

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warnings:
            self._warnings[topic] = self._located(message)

    def _located(self, message: str) -> str:
        line = f", line {self._line_number}" if self._line_number else ""
        return f"{self.name}{line}: {printable(message)}."

    def _no_header(self) -> str:
        if not self._above_header:
            return f"{self.name} is empty. Name a log that has samples."
        return (
            f"{self.name}, line 1: no header names a GPU reading, here or below. Name a log of"
            " gpumon, of nvidia-smi dmon, or of nvidia-smi --query-gpu without noheader."
        )


def _is_row(header: Header, line: str) -> bool:
    try:
        return bool(RowParser(header, lambda *_: None).parse(header.cells(line)).readings)
    except ValueError:
        return False
