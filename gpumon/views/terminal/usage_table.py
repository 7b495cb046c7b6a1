"""A report's table for the terminal."""

from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from gpumon.views.usage_cells import UsageCells

MAX_FITTED_ROWS = 150  # rich needs a second to fit some hundred rows to the terminal's width
GAP = "  "
SPARE_COLUMNS = ("Peak GiB", "Use")  # no bill depends on them


class UsageTableView:
    def __init__(self, cells: UsageCells) -> None:
        self._cells = cells
        texts = (cells.header, cells.total, *(row.cells for row in cells.rows))
        self._widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if len(self._cells.rows) > MAX_FITTED_ROWS:
            yield from self._aligned_lines()
        else:
            yield self._fitted(self._shown_columns(options.max_width))

    def _shown_columns(self, width: int) -> list[int]:
        """Makes room for the names: the periods become headings, and then the readings go."""
        cells, shown = self._cells, list(range(len(self._widths)))
        numbers = {title: i for i, title in enumerate(cells.header) if i >= cells.name_count}
        spare = [numbers[title] for title in SPARE_COLUMNS if title in numbers]
        for index in [0] * cells.has_periods + spare:
            if sum(self._widths[each] + len(GAP) for each in shown) > width:
                shown.remove(index)
        return shown

    def _fitted(self, shown: list[int]) -> Table:
        """Without the first column, each period stands above its rows."""
        cells, has_headings = self._cells, 0 not in shown
        names = [(cells.header[i], cells.total[i]) for i in shown if i < cells.name_count]
        numbers = [(cells.header[i], cells.total[i]) for i in shown if i >= cells.name_count]
        names[0] = names[0][0], cells.total[0]
        table = Table(
            *(Column(Text(title), Text(sum_), overflow="fold") for title, sum_ in names),
            *(Column(title, Text(sum_), justify="right", no_wrap=True) for title, sum_ in numbers),
            box=box.SIMPLE,
            show_footer=True,
            padding=(0, 1, 0, 0),
            pad_edge=False,
        )
        for section in filter(None, cells.sections):
            if has_headings:
                table.add_row(Text(section[0].cells[0], "bold"))
            for row in section:
                texts = (Text(row.cells[index]) for index in shown)
                table.add_row(*texts, style=None if row.is_named else "dim")
            table.add_section()
        return table

    def _aligned_lines(self) -> Iterator[Segment]:
        """Folds no cell. The terminal wraps a line that is too wide."""
        bold, dim = Style(bold=True), Style(dim=True)
        yield Segment.line()
        yield Segment(self._line(self._cells.header), bold)
        for row in self._cells.rows:
            yield Segment(self._line(row.cells), None if row.is_named else dim)
        yield Segment(self._line(self._cells.total), bold)
        yield Segment.line()

    def _line(self, texts: list[str]) -> str:
        gaps = (" " * (most - cell_len(t)) for t, most in zip(texts, self._widths, strict=True))
        padded = (
            text + gap if number < self._cells.name_count else gap + text
            for number, (text, gap) in enumerate(zip(texts, gaps, strict=True))
        )
        return f" {GAP.join(padded)}\n"
