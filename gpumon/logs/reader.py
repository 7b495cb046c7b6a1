"""Reads a log line by line, and tells its rows from its other lines."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpumon.logs import table
from gpumon.logs.blocks import Block, is_plain, plain_blocks
from gpumon.logs.copies import Copies
from gpumon.logs.driver_errors import error_in_line, is_loss
from gpumon.logs.endings import Endings
from gpumon.logs.gpu_labels import LoggedGpu
from gpumon.logs.header import Header, parse_header
from gpumon.logs.header_finder import BATCH_LINES, HeaderFinder, no_header_advice, with_time_of
from gpumon.logs.kinds import DCGM, QUERY, SCRIPT
from gpumon.logs.lines import Unreadable
from gpumon.logs.numbers import is_missing
from gpumon.logs.remarks import Remarks
from gpumon.logs.row_queue import RowQueue
from gpumon.logs.rows import Row, RowParser
from gpumon.logs.times import printed_by_date
from gpumon.model.errors import UsageError
from gpumon.outputs.csv_file import MAX_LINE_BYTES

MAX_LINES_ABOVE_HEADER = 100
BATCH_CELLS = 12_000  # more cells at once are slower, as they do not fit into the CPU's cache

_NOT_TEXT = "it is not UTF-8 text. Unpack the file, or save it as CSV in UTF-8"
_BLANK = re.compile(r"[\s,;\"]*|```\w*\s*")
_COMMENT = re.compile(r"\"?#(\s|[,;]|$)|[-=*_+|:\s]+$|dmon was stopped")
_PROCESS_HEADER = re.compile(r"(\D*[,;\t]\s*)?pid\s*([,;\t]\D*)?", re.IGNORECASE)
_OTHER_ENTITY = re.compile(r"\s*(GPU-C?I|GPU \d+ LINK|SW \d+ LINK|Switch|CPU|Core|vGPU|ConnectX) ")
_STAMP = re.compile(r"\[?([0-9]{10}[0-9.]*|[-/\w ]{6,11}[ T]\d\d:\d\d:\d\d[-+.:\dZ]*)\]?[ ,\t]")
_DMON_HEADER = re.compile(r" *# ?(Entity|gpu) ")
_DIGITS = frozenset("0123456789")


class _Section:
    """The lines from one header to the next."""

    def __init__(self, header: Header, line: str, number: int, remarks: Remarks) -> None:
        self.header, self.line, self.number = header, line, number
        self.parser, self.endings = RowParser(header, remarks.warn), Endings(header, line)
        self.width, self.probe = len(header.names), header.probe
        self.last_cells: list[str] | None = None
        self.unknown_cells: set[str] = set()  # such as [N/A], as rows have had them at the probe
        self.has_rows = False


class LogReader:
    """Yields a log's rows in the file's order, many at a time, and one time only."""

    def __init__(self, headers: HeaderFinder, remarks: Remarks) -> None:
        self.take_block: Callable[[Block], None] | None = None  # takes sums in place of rows
        self.kind: str | None = None
        self.left_out_columns: dict[str, None] = {}
        self._headers, self._remarks, self._queue = headers, remarks, RowQueue(remarks)
        self._number = self._heading = 0  # of this line; of the last header or printed time
        self._section: _Section | None = None
        self._batch_lines = BATCH_LINES
        self._table: table.TableRows | None = None
        self._above_header: list[str] = []
        self._copies = Copies()
        self._ignored: set[str] = set()  # the lines that were found to say nothing
        self._is_among_processes = self._has_zeros = self._has_rows = self._is_stamped = False

    @property
    def has_elapsed_times(self) -> bool:
        return bool(self._section and "elapsed" in self._section.header.labels)

    def __iter__(self) -> Iterator[list[Row]]:
        """Raises UsageError, with the file and the line."""
        queue = self._queue
        try:
            if header := self._headers.given.first_header():
                self._start_section(header, "")
            else:
                self._start_below_last_header()
            for line in self._headers.file.lines():
                self._number += 1
                self._take(line)
                if len(queue.waiting) + len(queue.rows) >= self._batch_lines:
                    self._parse_waiting()
                    yield queue.take_rows()
            self._parse_waiting()
            yield queue.take_rows()
        except UsageError:
            raise
        except ValueError as error:
            raise UsageError(self._remarks.located(str(error), self._number)) from None
        if not self._section:
            raise self._no_header_error()

    def _start_below_last_header(self) -> None:
        """`tac` puts the newest row first, and so the header last."""
        first, last = next(self._headers.file.lines(), ""), self._headers.file.last_line()
        with suppress(Unreadable):  # that is said when the line is reached
            if (header := self._headers.find(last, None)) and _is_row(header, first):
                self._start_section(header, last)

    def _take(self, line: str) -> None:
        section = self._section
        if self._is_stamped or not section:
            line = self._without_stamp(line)
        if section and line == section.line:
            self._heading, self._is_among_processes = self._number, False
            return
        is_usual = line[-1] == "\n" and len(line) <= MAX_LINE_BYTES and "\ufffd" not in line
        if (
            section
            and is_usual
            and line[0] != "#"
            and not (self._table or self._is_among_processes)
        ):
            cells = section.header.cells(line)
            probe = cells[section.probe] if len(cells) == section.width else "other"
            if probe.lstrip()[:1] in _DIGITS or probe in section.unknown_cells:
                self._add_row(section, line, cells)
                return
        if line not in self._ignored:
            self._take_unusual(line)

    def _without_stamp(self, line: str) -> str:
        """dcgmi prints no times, so people pipe it through `ts`, which adds one to each line."""
        if not (stamp := _STAMP.match(line)):
            return line
        rest = line[stamp.end() :]
        self._is_stamped |= bool(_DMON_HEADER.match(rest))
        if self._is_stamped and (moment := printed_by_date(stamp[1])):
            self._queue.add_printed_time(self._number, moment)
        return rest if self._is_stamped and rest else line

    def _add_row(self, section: _Section, line: str, cells: list[str]) -> None:
        self._queue.waiting.append((self._number, self._heading, line, cells))
        section.last_cells = cells

    def _take_unusual(self, line: str) -> None:
        is_crash, line = line[-1] == "\0", line.rstrip("\0")
        if is_crash:
            self._has_zeros = True
            self._warn("zeros", "the log was cut short here, as by a crash, which left NUL bytes")
        try:
            if not _BLANK.fullmatch(line):
                self._read(line, is_crash)
        except ValueError as error:
            if not self._section or isinstance(error, Unreadable):
                raise
            if line.endswith("\n"):
                is_row_like = 2 * len(self._section.header.cells(line[:4096])) > self._section.width
                is_row = bool(self._table) or (is_row_like and any(map(str.isdigit, line)))
                self._remarks.leave_out(str(error), self._number, is_row)
            elif not is_crash:
                self._warn("cut", "the last line seems cut short, and is left out")
        if is_crash and self._section:
            self._section.last_cells = None
        if len(self._above_header) > MAX_LINES_ABOVE_HEADER:
            raise self._no_header_error()

    def _read(self, line: str, is_crash: bool) -> None:
        if len(line) > MAX_LINE_BYTES:
            raise ValueError("it is far longer than any line of a GPU log. Name a log")
        if "\ufffd" in line:
            raise ValueError(_NOT_TEXT)
        if not self._section or self._table or self._is_among_processes:
            self._read_outside_rows(line)
        elif line.endswith("\n") or error_in_line(line):
            self._read_among_rows(self._section, line)
        else:
            cells = self._section.header.cells(line)
            self._parse_waiting()
            if not self._section.endings.is_complete(line, cells, is_crash):
                raise ValueError("it is cut short")
            self._section.parser.parse([(self._number, self._heading, line, cells)])
            self._add_row(self._section, line, cells)

    def _read_among_rows(self, section: _Section, line: str) -> None:
        header, cells = section.header, section.header.cells(line)
        is_complete = len(cells) == section.width
        has_number = not _DIGITS.isdisjoint(line) and line[0] != "#" and section.width > 1
        is_row = is_complete and has_number and is_missing(cells[section.probe].strip())
        if (error_in_line(line) or not is_row) and self._take_other_line(line):
            return
        if is_row and cells[section.probe].strip() and len(section.unknown_cells) < BATCH_LINES:
            section.unknown_cells.add(cells[section.probe])
        if is_complete:
            self._add_row(section, line, cells)
        elif timed := with_time_of(section.last_cells, cells, header):
            self._add_row(section, line, timed)
        else:
            raise ValueError(
                f"it has {len(cells)} cells where the header has {section.width}. Mend or remove"
                " the line, or give --columns a name for each cell"
            )

    def _read_outside_rows(self, line: str) -> None:
        if self._table and (cells := self._table.cells(line)):
            self._queue.waiting.append((self._number, self._heading, line, cells))
            return
        is_in_table = self._table and line[0] in "|+"
        if not is_in_table and not self._take_other_line(line) and not self._section:
            self._above_header.append(line)

    def _take_other_line(self, line: str) -> bool:
        """Takes a header, a time, a comment or the driver's error. Otherwise returns False."""
        current = self._section.header if self._section else None
        if moment := printed_by_date(line):
            self._heading = self._number
            self._queue.add_printed_time(self._number, moment)
        elif message := error_in_line(line):
            self._take_error(message)
        elif table.START.match(line):
            self._start_table()
        elif current and current.kind is DCGM and _OTHER_ENTITY.match(line):
            self._warn("entity", "only whole GPUs are read: no MIG instance, link, switch or CPU")
        elif current and _PROCESS_HEADER.fullmatch(line):  # --query-compute-apps wrote it
            self._is_among_processes = True
        elif header := self._headers.find(line, current):
            self._take_header(header, line)
        elif current and (_COMMENT.match(line) or current.is_units_line(line)):
            self._ignore(line)
        else:
            return False
        return True

    def _ignore(self, line: str) -> None:
        if len(self._ignored) < BATCH_LINES:
            self._ignored.add(line)

    def _take_error(self, message: str) -> None:
        self._warn("nvidia-smi", f"samples are missing, for nvidia-smi said: {message}")
        if is_loss(message):
            row = Row(self._number, self._heading, LoggedGpu(), None, None, (), (), message)
            self._queue.rows.append(row)

    def _take_header(self, header: Header, line: str) -> None:
        listed = self._headers.given.names
        if listed and len(listed) != len(header.names):
            if not self._headers.fits_rows(header, line, self._number):
                self._ignore(line)  # the list is there to replace this header
                return
            counts = f"it has {len(listed)} names and this header has {len(header.names)}"
            self._warn("list", f"--columns is not used, as {counts}")
        self._start_section(header, line)

    def _start_table(self) -> None:
        if not self._table and (header := parse_header(table.HEADER)):
            self._start_section(header, "", is_table=True)
        self._table = table.TableRows()

    def _start_section(self, header: Header, line: str, is_table: bool = False) -> None:
        self._parse_waiting()
        kind = "table" if is_table else header.kind.name
        if self._has_rows and self.kind != kind and {self.kind, kind} != {QUERY.name, SCRIPT.name}:
            raise Unreadable("another kind of log starts here. Keep each in a file of its own")
        if not is_table:
            header = self._headers.settled(header, line, self._number)
        if any(_is_row(header, above) for above in self._above_header):
            self._warn("above", "the readings above this first header are left out")
        self._above_header.clear()
        self._section = _Section(header, line, self._number, self._remarks)
        fitting = min(BATCH_LINES, max(100, BATCH_CELLS // len(header.names)))
        self._batch_lines = BATCH_LINES if self.take_block else fitting
        self.kind, self._heading = kind, self._number
        self._table, self._is_among_processes = None, False

    def _parse_waiting(self) -> None:
        if not ((section := self._section) and self._queue.waiting):
            return
        # A title can look like a header, so a header is not judged until it has rows.
        if not section.has_rows and any(
            _DIGITS.intersection(text) for _, _, text, _ in self._queue.waiting
        ):
            left_out = self._headers.report(section.header, section.number, self._remarks)
            self.left_out_columns |= dict.fromkeys(left_out)
            section.has_rows = True
        section.endings.add(self._queue.waiting)
        self._queue.waiting = self._copies.left_out_of(self._queue.waiting, section.header)
        if self.take_block and self._queue.waiting and is_plain(section.header):
            for block in plain_blocks(section.header, section.parser, self._queue.waiting) or ():
                self.take_block(block)
                self._queue.waiting, self._has_rows = [], True
        before = len(self._queue.rows)
        self._queue.parse(section.parser)
        self._has_rows |= len(self._queue.rows) > before

    def _warn(self, topic: str, message: str) -> None:
        self._remarks.warn(topic, message, self._number)

    def _no_header_error(self) -> UsageError:
        if self._has_zeros and len(self._above_header) > 2:
            return UsageError(self._remarks.located(_NOT_TEXT, 1))
        if not (self._above_header or self._remarks.warnings or self._heading):
            return UsageError(f"{self._remarks.name} is empty. Name a log that has samples.")
        problem = "no header names a GPU reading, here or below"
        return UsageError(
            self._remarks.located(f"{problem}. {no_header_advice(self._above_header)}", 1)
        )


def _is_row(header: Header, line: str) -> bool:
    cells = header.cells(line)
    try:
        parser = RowParser(header, lambda *_: None)
        rows = parser.parse([(0, 0, line, cells)]) if len(cells) == len(header.names) else []
    except ValueError:
        return False
    return any(row.readings for row in rows)
