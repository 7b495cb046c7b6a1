"""Shows a list of jobs in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from gpumon.accounting.prices import Prices
from gpumon.model.formats import counted
from gpumon.model.periods import Period
from gpumon.model.points import printable
from gpumon.queries.job_rows import JobRow
from gpumon.views.job_wording import NUMBER_COLUMNS, job_cells, period_note
from gpumon.views.period_text import period_text

# A narrower terminal leaves the column out.
_LEAST_WIDTHS = {"Start": 138, "Hosts": 118, "kWh": 118, "GPU h": 100}


def jobs_view(
    jobs: Sequence[JobRow],
    period: Period,
    max_rows: int,
    prices: Prices,
    width: int,
    why_empty: str | None = None,
) -> Group:
    title = Text.assemble((counted(len(jobs), "job"), "bold"), f", {period_text(period)}")
    if not jobs:
        advice = "No job that fits held a GPU. Check the filters, or try a longer period."
        return Group(title, Text(why_empty or advice))
    header, *rows = job_cells(jobs[:max_rows], prices)
    left_out = [name for name, least in _LEAST_WIDTHS.items() if width < least]
    shown = [column for column, name in enumerate(header) if name not in left_out]
    header, *rows = ([row[column] for column in shown] for row in (header, *rows))
    hint = "gpumon job ID tells more."
    if len(jobs) > max_rows:
        hint = f"These are the first {max_rows}; --rows all and --json give all. {hint}"
    hint = " ".join(filter(None, (period_note(jobs[:max_rows]), hint)))
    return Group(title, _table(header, rows), Text(hint, "dim"))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    columns = (
        Column(
            Text(printable(name)),
            justify="right" if name in NUMBER_COLUMNS else "left",
            no_wrap=name in (*NUMBER_COLUMNS, "ID", "Start"),
            overflow="fold",
        )
        for name in header
    )
    table = Table(
        *columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
