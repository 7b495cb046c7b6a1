"""A report's words and cells, and its form for the terminal."""

from collections.abc import Iterator
from typing import NamedTuple

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from gpumon.model.formats import amount, counted, gib, money, percent, share, short_model
from gpumon.model.periods import local_time
from gpumon.model.states import Health, word
from gpumon.queries.events import FaultRecord, RunRecord
from gpumon.queries.health import BoardRank
from gpumon.queries.report import Report
from gpumon.queries.usage import Key, Usage

MAX_LISTED = 10
HEALTH_COLOURS = {Health.HEALTHY: "green", Health.DEGRADED: "yellow", Health.FAULTY: "red"}
_KEY_TITLES = {"user": "User", "job": "Job", "gpu": "GPU", "host": "Host"}


class Cells(NamedTuple):
    header: list[str]
    held: list[list[str]]
    rest: list[list[str]]
    total: list[str]


def usage_cells(report: Report) -> Cells:
    table = report.usage
    columns = 7 if report.prices.are_set else 6

    def cells(name: str, usage: Usage) -> list[str]:
        return [
            name,
            amount(usage.gpu_hours, table.total.gpu_hours),
            amount(usage.idle_gpu_hours, table.total.gpu_hours),
            percent(usage.utilization_percent),
            gib(usage.peak_memory_bytes),
            amount(usage.energy_kwh, table.total.energy_kwh),
            money(usage.cost, table.total.cost),
        ][:columns]

    rest = (("(unheld)", table.unheld), ("(unattributed)", table.unattributed))
    header = [_KEY_TITLES[table.by], "GPU-hours", "Idle h", "Use", "Peak GiB", "kWh", "Cost"]
    return Cells(
        header[:columns],
        [cells(_name(report, key), usage) for key, usage in table.held.items()],
        [cells(name, usage) for name, usage in rest if usage],
        cells("Total", table.total),
    )


def _name(report: Report, key: Key) -> str:
    if report.usage.by == "gpu":
        host, gpu, _, model = key
        key = (host if len(report.hosts) > 1 else None, gpu, short_model(model or ""))
    return " ".join(filter(None, key)) or "unknown"


def scope(report: Report) -> str:
    hosts = next(iter(report.hosts)) if len(report.hosts) == 1 else None
    return (
        f"{counted(report.coverage.gpus, 'GPU')} on {hosts or counted(len(report.hosts), 'host')}"
    )


def coverage_text(report: Report) -> str:
    text = f"Data covers {share(report.coverage.percent)} of the period"
    least = sorted((coverage.percent, host) for host, coverage in report.hosts.items())[:3]
    if lagging := [f"{h} {share(p)}" for p, h in least if p < report.coverage.percent - 1]:
        text += f" (least: {', '.join(lagging)})"
    return f"{text}."


def double_count_warning(report: Report) -> str | None:
    if not (hosts := report.double_counted_hosts):
        return None
    names = ", ".join(hosts) if len(hosts) <= 5 else f"{', '.join(hosts[:5])} and more"
    return (
        f"On {names}, more time was booked than passed, so the sums are too high. Two daemons"
        " with different settings ran there at once: stop one."
    )


def price_note(report: Report) -> str | None:
    return f"Cost is {rates}." if (rates := str(report.prices)) else None


def fault_place(fault: FaultRecord) -> str:
    return " ".join(filter(None, (fault.host, fault.gpu and f"GPU {fault.gpu}")))


def board_place(board: BoardRank) -> str:
    return f"{board.host} GPU {board.gpu}"


def board_record(board: BoardRank) -> str:
    parts = [counted(board.faults, "fault")] if board.faults else []
    if board.worst_health:
        reason = f" ({board.reason})" if board.reason else ""
        parts.append(f"{word(Health(board.worst_health))} at its worst{reason}")
    return "; ".join(parts)


def run_outcome(run: RunRecord) -> str:
    return run.message if run.end else f"{run.message} Its end is not in this period."


def report_view(report: Report, simulated: str | None) -> Group:
    return Group(*_blocks(report, simulated))


def _blocks(report: Report, simulated: str | None) -> Iterator[RenderableType]:
    yield Text.assemble(("GPU use", "bold"), f", {report.period}")
    if simulated:
        yield Text(simulated, "yellow")
    if report.hosts:
        yield Text(f"{scope(report)}. {coverage_text(report)}")
        yield _usage_table(usage_cells(report))
    if warning := double_count_warning(report):
        yield Text(warning, "bold red")
    yield from (Text(note, "dim") for note in (price_note(report), *report.notes) if note)
    if report.boards:
        yield Text("\nBoards, by their faults", "bold")
    for board in report.boards[:MAX_LISTED]:
        yield Text(f"  {board_place(board)}, {board.uuid}")
        yield Padding.indent(Text(board_record(board)), 4)
    yield from _more(len(report.boards))
    if report.health_changes:
        yield Text("\nHealth changes", "bold")
    for change in report.health_changes[:MAX_LISTED]:
        yield Text(f"  {change.tag('host')}, {local_time(change.time_ns)}")
        colour = HEALTH_COLOURS.get(change.fields["code"], "")
        yield Padding.indent(Text(change.fields["message"], colour), 4)
    yield from _more(len(report.health_changes))
    if report.faults or not report.boards:
        yield Text("\nFaults" if report.faults else "\nNo faults.", "bold")
    for fault in report.faults[:MAX_LISTED]:
        when = local_time(fault.times_ns[-1])
        if (count := len(fault.times_ns)) > 1:
            when = f"{count:,} times, last {when}"
        yield Text(f"  {fault_place(fault)}, {when}")
        yield Padding.indent(Text(fault.message, "red" if fault.is_grave else "yellow"), 4)
    yield from _more(len(report.faults))
    if report.runs:
        yield Text("\nRuns", "bold")
    for run in report.runs[:MAX_LISTED]:
        yield Text(f"  {run.host}, {local_time(run.start_ns)}")
        yield Padding.indent(Text(run_outcome(run)), 4)
    yield from _more(len(report.runs))


def _more(count: int) -> Iterator[Text]:
    if count > MAX_LISTED:
        yield Text(f"  and {count - MAX_LISTED:,} more: --json lists all", "dim")


def _usage_table(cells: Cells) -> Table:
    name, *numbers = cells.header
    table = Table(
        Column(name, Text(cells.total[0]), overflow="fold"),
        *(
            Column(title, Text(total), justify="right", no_wrap=True)
            for title, total in zip(numbers, cells.total[1:], strict=True)
        ),
        box=box.SIMPLE,
        show_footer=True,
        padding=(0, 1, 0, 0),
        pad_edge=False,
    )
    for rows, style in ((cells.held, None), (cells.rest, "dim")):
        for row in rows:
            table.add_row(*map(Text, row), style=style)
    return table
