"""Reads a log line by line, finds its headers, and says which lines cannot be read."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from gpumon.logs import table
from gpumon.logs.blocks import BLOCK_LINES, Block, has_plain_header, plain_blocks
from gpumon.logs.header import SPACES, Header, parse_header
from gpumon.logs.kinds import GPUMON, QUERY
from gpumon.logs.lines import Unreadable, read_lines
from gpumon.logs.numbers import is_missing
from gpumon.logs.rows import LoggedGpu, Row, RowParser
from gpumon.logs.times import printed_by_date
from gpumon.model.errors import UsageError, log
from gpumon.model.points import printable
from gpumon.outputs.csv_file import MAX_LINE_BYTES

MAX_GPUS = 10_000
MAX_LINES_ABOVE_HEADER = 100
# If a larger share of the rows is flawed, a result without those rows would mislead.
MAX_FLAWED_SHARE = 0.1

_NOT_TEXT = re.compile(r"[\0\ufffd]")
_BLANK = re.compile(r"[\s,;\"]*|```\w*\s*")
_COMMENT = re.compile(r"\"?#(\s|[,;]|$)|[-=*_\s]+$")
_NVIDIA_SMI_ERROR = re.compile(
    r"\"?(Unable to determine the device|Failed to initialize NVML|NVIDIA-SMI has failed"
    r"|No devices were found)"
)
_PROCESS_HEADER = re.compile(r"(\D*[,;\t]\s*)?pid\s*([,;\t]\D*)?", re.IGNORECASE)


class LogReader:
    """Yields a log's rows, one time only. Raises UsageError, with the file and the line.

    `columns` is the list that --query-gpu was given, for a log with no header.
    """

    def __init__(self, path: str | os.PathLike[str], columns: str | None = None) -> None:
        self.name = printable(os.fspath(path))
        self.kind: str | None = None
        self._path, self._columns = path, columns
        self._line_number = 0
        self._warnings: dict[str, str] = {}
        self._parser: RowParser | None = None
        self._table: table.TableRows | None = None
        self._above_header: list[str] = []
        self._header_line = ""
        self._is_among_processes = False
        self._printed_time: datetime | None = None
        self._timed_gpus: set[LoggedGpu] = set()
        self._longest_ending = ""  # the longest last cell so far, or for dmon the longest line
        self._gpus: set[LoggedGpu] = set()
        self._rows = self._flawed_rows = self._left_out = 0
        self._first_flaw = self._first_flawed_row = ""

    @property
    def warnings(self) -> list[str]:
        more = f", as are {self._left_out - 1:,} more" if self._left_out > 1 else ""
        flaws = [f"{self._first_flaw} It is left out{more}."] if self._left_out else []
        return [*self._warnings.values(), *flaws]

    def __iter__(self) -> Iterator[Row]:
        with self._reading():
            yield from self._rows_in(read_lines(self._path))

    def rows_or_blocks(self) -> Iterator[Row | Block]:
        """Yields the same rows in no order, and where possible as blocks, which is much faster."""
        with self._reading():
            lines = read_lines(self._path)
            for row in self._rows_in(lines):
                yield row
                if self._parser and has_plain_header(self._parser):
                    break
            while batch := list(islice(lines, BLOCK_LINES)):
                yield from self._blocks_in(batch) or self._rows_in(batch)

    def _blocks_in(self, lines: list[str]) -> list[Block] | None:
        is_among_rows = not (self._table or self._is_among_processes)
        blocks = plain_blocks(self._parser, lines) if self._parser and is_among_rows else None
        if not blocks or len(self._gpus) + len(blocks) > MAX_GPUS:
            return None
        self._gpus.update(block.gpu for block in blocks)
        self._line_number += len(lines)
        self._rows += len(lines)
        return blocks

    def _rows_in(self, lines: Iterable[str]) -> Iterator[Row]:
        for line in lines:
            self._line_number += 1
            if row := self._row_or_none(line):
                self._rows += 1
                yield row
            if len(self._above_header) > MAX_LINES_ABOVE_HEADER:
                raise UsageError(self._no_header_message())

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            if self._columns is not None:
                self._start_rows(_named_columns(self._columns), "")
            yield
        except UsageError:
            raise
        except OSError as error:
            raise UsageError(f"Cannot read {self.name}: {error.strerror}. Name a log.") from None
        except ValueError as error:
            raise UsageError(self._with_location(str(error))) from None
        if not self._parser:
            raise UsageError(self._no_header_message())
        if self._flawed_rows > max(1, MAX_FLAWED_SHARE * self._rows):
            raise UsageError(f"{self._first_flawed_row} {self._flawed_rows:,} rows are like this.")
        if self._left_out and not self._rows:
            raise UsageError(self._first_flaw)
        for warning in self.warnings:
            log.warning("%s", warning)

    def _row_or_none(self, line: str) -> Row | None:
        """Reads one line. A flawed line is counted and left out."""
        if _BLANK.fullmatch(line):
            return None
        try:
            return self._read(line)
        except ValueError as error:
            if not self._parser or (isinstance(error, Unreadable) and line.endswith("\n")):
                raise
            if line.endswith("\n"):
                self._leave_out(self._parser.header, line, self._with_location(str(error)))
            else:
                self._warn("cut", "the last line seems cut short, and is left out")
            return None

    def _leave_out(self, header: Header, line: str, flaw: str) -> None:
        self._left_out += 1
        self._first_flaw = self._first_flaw or flaw
        is_row_like = 2 * len(header.cells(line[:4096])) > len(header.names)
        if self._table or (is_row_like and any(map(str.isdigit, line))):
            self._flawed_rows += 1
            self._first_flawed_row = self._first_flawed_row or flaw

    def _read(self, line: str) -> Row | None:
        if len(line) > MAX_LINE_BYTES:
            raise ValueError("it is far longer than any line of a GPU log. Name a log")
        if ("\0" in line or not line.isascii()) and _NOT_TEXT.search(line):
            raise ValueError("it is not UTF-8 text. Unpack the file, or save it as CSV in UTF-8")
        if line == self._header_line:
            self._is_among_processes = False
            return None
        if not self._parser or self._table or self._is_among_processes:
            return self._read_outside_rows(line)
        try:
            return self._row(self._parser, line)
        except ValueError:
            if self._parser.header.is_units_line(line):
                return None
            if line.endswith("\n") and self._take_other_line(line):
                return None
            raise

    def _read_outside_rows(self, line: str) -> Row | None:
        if self._table and self._parser and (cells := self._table.cells(line)):
            return self._register(self._parser.parse(cells))
        is_in_table = self._table and line[0] in "|+"
        if not is_in_table and not self._take_other_line(line) and not self._parser:
            self._above_header.append(line)
        return None

    def _take_other_line(self, line: str) -> bool:
        """Takes a header, a time, a comment or nvidia-smi's error. Otherwise returns False."""
        if moment := printed_by_date(line):
            self._printed_time, self._timed_gpus = moment, set()
        elif table.START.match(line):
            self._start_rows(_named_columns(table.HEADER), "", "table")
            self._table = table.TableRows()
        elif header := parse_header(line):
            self._start_rows(header, line)
        elif _NVIDIA_SMI_ERROR.match(line):
            said = printable(line.strip(' \n",;.')[:120])
            self._warn("nvidia-smi", f"samples are missing, for nvidia-smi said: {said}")
        elif self._parser and _PROCESS_HEADER.fullmatch(line):  # --query-compute-apps wrote it
            self._is_among_processes = True
        else:
            return bool(self._parser and _COMMENT.match(line))
        return True

    def _start_rows(self, header: Header, line: str, kind: str | None = None) -> None:
        kind = kind or header.kind.name
        if self._gpus and self.kind != kind:
            raise Unreadable("another kind of log starts here. Keep each in a file of its own")
        if any(_is_row(header, above) for above in self._above_header):
            self._warn("above", "the readings above this first header are left out")
        self._above_header.clear()
        self.kind, self._header_line = kind, line
        self._parser, self._table = RowParser(header, self._warn), None
        self._longest_ending, self._is_among_processes = "", False

    def _row(self, parser: RowParser, line: str) -> Row:
        cells = parser.header.cells(line)
        if not line.endswith("\n") and not self._is_complete(parser.header, line, cells):
            raise ValueError("it is cut short")
        row = parser.parse(cells)
        end = line.rstrip() if parser.header.separator == SPACES else cells[-1]
        if len(end) > len(self._longest_ending) and not is_missing(end):
            self._longest_ending = end
        return self._register(row)

    def _register(self, row: Row) -> Row:
        """Notes the row's GPU. A row with no time gets the time that was printed above it."""
        self._gpus.add(row.gpu)
        if len(self._gpus) > MAX_GPUS:
            raise Unreadable(f"the log has over {MAX_GPUS:,} GPUs. Split it by host")
        if row.time or not self._printed_time or row.gpu in self._timed_gpus:
            return row
        self._timed_gpus.add(row.gpu)  # a printed time applies only to the next sample
        return row._replace(time=self._printed_time)

    def _is_complete(self, header: Header, line: str, cells: list[str]) -> bool:
        """Returns whether a last line with no newline is complete.

        A crash can cut the last line, but some editors also save a file without the last newline.
        """
        last, longest = "".join(cells[-1:]), self._longest_ending
        if header.separator == SPACES:  # dmon pads its lines to one length
            return line[-1] == " " or len(line) >= len(longest or self._header_line.rstrip())
        if header.kind is not GPUMON and len(cells) > 1 and ", " not in self._header_line:
            return True  # nvidia-smi writes a space after each comma, so a spreadsheet saved this
        if len(cells) - 1 in header.columns and last and not last[-1].isdigit():
            return last[-1] != "."  # the parser itself refuses a unit or an [N/A] that is cut
        if len(cells) - 1 in (*header.columns, *header.labels.values()):
            has_lost_unit = bool(longest) and last[-1:].isdigit() and longest[-1] in "%BWz"
            return len(last) >= max(1, len(longest)) and not has_lost_unit
        return True

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warnings:
            self._warnings[topic] = self._with_location(message)

    def _with_location(self, message: str) -> str:
        line = f", line {self._line_number}" if self._line_number else ""
        return f"{self.name}{line}: {printable(message)}."

    def _no_header_message(self) -> str:
        if not self._line_number or not (
            self._above_header or self._warnings or self._printed_time
        ):
            return f"{self.name} is empty. Name a log that has samples."
        return (
            f"{self.name}, line 1: no header names a GPU reading, here or below. Name a log of"
            " gpumon or nvidia-smi. If it was made with noheader, give the list that --query-gpu"
            " had: --columns timestamp,index,utilization.gpu (in Python, columns=)."
        )


def _named_columns(columns: str) -> Header:
    header = parse_header(columns.removeprefix("--query-gpu="))
    if not header or header.kind is not QUERY:
        raise Unreadable(
            "the columns given name no GPU reading. Write them as for --query-gpu, like"
            " timestamp,index,utilization.gpu"
        )
    return header


def _is_row(header: Header, line: str) -> bool:
    try:
        return bool(RowParser(header, lambda *_: None).parse(header.cells(line)).readings)
    except ValueError:
        return False
