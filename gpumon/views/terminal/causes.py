"""A report's causes and its worst jobs, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from gpumon.model.causes import WASTES, Cause
from gpumon.model.points import printable
from gpumon.queries.report import Report
from gpumon.views.cause_text import cause_header, cause_rows, job_command, waste_text, worst_jobs
from gpumon.views.terminal.cells import indented

BAR_CELLS = 16


def cause_sections(report: Report) -> Iterator[RenderableType]:
    """Names one job for each kind of waste, or all that are known in a report by cause."""
    table = report.usage
    if not table.total.gpu_hours:
        return
    is_by_cause = table.grouping.cause_index is not None
    if report.every or not is_by_cause or len(table.grouping.parts) > 1:
        yield Text()
        yield _table(report)
    yield from (Text(note, "dim") for note in report.causes.notes)
    for number, (cause, groups) in enumerate(worst_jobs(report, None if is_by_cause else 1)):
        if not number:
            yield Text("\nThe jobs that wasted the most", "bold")
        yield Text(f"  {cause.heading}")
        for jobs, advice in groups:
            for job in jobs:
                line = printable(f"{job_command(report, job)}  ({waste_text(report, job)})")
                yield indented(Text(line), 4)
            yield indented(Text(advice, "dim"), 6)


def _table(report: Report) -> Table:
    name, *numbers = cause_header(report)
    table = Table(
        Column(name, overflow="fold"),
        *(Column(title, justify="right", no_wrap=True) for title in numbers),
        Column("", overflow="crop"),
        box=None,
        padding=(0, 1),
    )
    for cause, percent, cells in cause_rows(report):
        colour = "green" if cause is Cause.AT_WORK else "yellow" if cause in WASTES else "dim"
        bar = Text("#" * round(BAR_CELLS * percent / 100), colour)
        table.add_row(cause.heading, *map(Text, cells), bar)
    return table
