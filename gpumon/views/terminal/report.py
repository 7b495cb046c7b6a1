"""A report for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from gpumon.model.periods import local_time
from gpumon.model.points import printable
from gpumon.model.states import Health
from gpumon.queries.deduplication import POINTS_MISSING
from gpumon.queries.report import Report
from gpumon.views.health_wording import last_holder_sentence
from gpumon.views.period_text import period_text
from gpumon.views.report_text import (
    board_place,
    board_problems,
    coverage_text,
    double_count_warning,
    fault_place,
    invoice_text,
    rate_notes,
    run_outcome,
    scope_text,
)
from gpumon.views.terminal.budgets import budgets_view
from gpumon.views.terminal.causes import cause_sections
from gpumon.views.terminal.cells import indented
from gpumon.views.terminal.usage_table import UsageTableView
from gpumon.views.usage_cells import DEFAULT_ROWS, UsageCells, usage_cells

MAX_LISTED = 10
HEALTH_COLOURS = {Health.HEALTHY: "green", Health.DEGRADED: "yellow", Health.FAULTY: "red"}


def report_view(report: Report, simulated_note: str | None, rows: int = DEFAULT_ROWS) -> Group:
    return Group(*_sections(report, simulated_note, usage_cells(report, rows), rows))


def _sections(
    report: Report, simulated_note: str | None, cells: UsageCells, max_budgets: int
) -> Iterator[RenderableType]:
    yield Text.assemble(("GPU use", "bold"), f", {period_text(report.period)}")
    if simulated_note:
        yield Text(simulated_note, "yellow")
    if report.hosts:
        yield Text(f"{scope_text(report)}. {coverage_text(report)}")
        yield UsageTableView(cells)
        yield from (Text(line, "bold") for line in [invoice_text(report)] if line)
    if warning := double_count_warning(report):
        yield Text(warning, "bold red")
    notes = (*cells.notes, *rate_notes(report), *report.notes)
    yield from (
        Text(note, "bold red" if note == POINTS_MISSING else "dim") for note in notes if note
    )
    if report.budgets:
        yield from (Text(), budgets_view(report.budgets, max_budgets))
    yield from cause_sections(report)
    if report.boards:
        yield Text("\nBoards, by their faults", "bold")
    for board in report.boards[:MAX_LISTED]:
        yield Text(f"  {board_place(board)}, {board.uuid}")
        yield indented(Text(board_problems(board)), 4)
    yield from _unlisted_count(len(report.boards))
    if report.health_changes:
        yield Text("\nHealth changes", "bold")
    for change in report.health_changes[:MAX_LISTED]:
        yield Text(f"  {change.tag('host')}, {local_time(change.time_ns)}")
        colour = HEALTH_COLOURS.get(change.fields["code"], "")
        yield indented(Text(change.fields["message"], colour), 4)
    yield from _unlisted_count(len(report.health_changes))
    if report.faults or (report.knows_faults and not report.boards):
        yield Text("\nFaults" if report.faults else "\nNo faults.", "bold")
    for fault in report.faults[:MAX_LISTED]:
        when = local_time(fault.times_ns[-1])
        if (count := len(fault.times_ns)) > 1:
            when = f"{count:,} times, last {when}"
        yield Text(f"  {fault_place(fault)}, {when}")
        yield indented(Text(fault.message, "red" if fault.is_grave else "yellow"), 4)
        if holders := last_holder_sentence(fault):
            yield indented(Text(printable(holders)), 4)
    yield from _unlisted_count(len(report.faults))
    if report.runs:
        yield Text("\nRuns", "bold")
    for run in report.runs[:MAX_LISTED]:
        yield Text(f"  {run.host}, {local_time(run.start_ns)}")
        yield indented(Text(run_outcome(run)), 4)
    yield from _unlisted_count(len(report.runs))


def _unlisted_count(count: int) -> Iterator[Text]:
    if count > MAX_LISTED:
        yield Text(f"  and {count - MAX_LISTED:,} more: --json lists all", "dim")
