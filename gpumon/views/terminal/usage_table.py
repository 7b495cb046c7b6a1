"""A report's table for the terminal."""

from rich import box
from rich.cells import cell_len
from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from gpumon.views.usage_cells import UsageCells

MAX_FITTED_ROWS = 150  # rich needs a second to fit some hundred rows to the terminal's width


def usage_table(cells: UsageCells) -> RenderableType:
    if len(cells.rows) > MAX_FITTED_ROWS:
        return _long_table(cells)
    columns = list(zip(cells.header, cells.total, strict=True))
    names, numbers = columns[: cells.name_count], columns[cells.name_count :]
    table = Table(
        *(Column(Text(title), Text(total), overflow="fold") for title, total in names),
        *(Column(title, Text(total), justify="right", no_wrap=True) for title, total in numbers),
        box=box.SIMPLE,
        show_footer=True,
        padding=(0, 1, 0, 0),
        pad_edge=False,
    )
    for section in cells.sections:
        for row in section:
            table.add_row(*map(Text, row.cells), style=None if row.is_named else "dim")
        table.add_section()
    return table


def _long_table(cells: UsageCells) -> Segments:
    """Aligns the columns without folding them. The terminal wraps a line that is too wide."""
    texts = (cells.header, cells.total, *(row.cells for row in cells.rows))
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]

    def line(texts: list[str], style: Style | None) -> Segment:
        gaps = (" " * (width - cell_len(text)) for text, width in zip(texts, widths, strict=True))
        padded = (
            text + gap if number < cells.name_count else gap + text
            for number, (text, gap) in enumerate(zip(texts, gaps, strict=True))
        )
        return Segment(f" {'  '.join(padded)}\n", style)

    bold, dim, blank = Style(bold=True), Style(dim=True), Segment.line()
    body = [line(row.cells, None if row.is_named else dim) for row in cells.rows]
    return Segments([blank, line(cells.header, bold), *body, line(cells.total, bold), blank])
