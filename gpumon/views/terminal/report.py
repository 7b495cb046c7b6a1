"""A report's words and cells, and its form for the terminal."""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from gpumon.model.formats import amount, counted, gib, money, percent, share, short_model
from gpumon.model.periods import local_time
from gpumon.model.points import printable
from gpumon.model.states import Health, word
from gpumon.queries.events import FaultRecord, RunRecord
from gpumon.queries.health import BoardRank
from gpumon.queries.report import Report
from gpumon.queries.totals import Key
from gpumon.queries.usage import Usage, added

MAX_LISTED = 10
HEALTH_COLOURS = {Health.HEALTHY: "green", Health.DEGRADED: "yellow", Health.FAULTY: "red"}
MOST_ROWS = 25
FOR_ALL_ROWS = "--rows all, --csv and --json give all."


class Cells(NamedTuple):
    header: list[str]
    held: list[list[str]]
    rest: list[list[str]]
    total: list[str]
    hours: list[float]  # of each row but the total


def usage_cells(report: Report, most: int = MOST_ROWS) -> Cells:
    """Past `most` rows, those with the fewest hours become one."""
    table, total = report.usage, report.usage.total
    columns: dict[str, Callable[[Usage], str]] = {
        "GPU-hours": lambda row: amount(row.gpu_hours, total.gpu_hours),
        "Idle h": lambda row: amount(row.idle_gpu_hours, total.gpu_hours),
        "Use": lambda row: percent(row.utilization_percent),
        "Peak GiB": lambda row: gib(row.peak_memory_bytes),
        "kWh": lambda row: amount(row.energy_kwh, total.energy_kwh),
    }
    if table.is_of_boards:
        columns["Unheld kWh"] = lambda row: amount(row.unheld_energy_kwh, total.energy_kwh)
    if report.prices.co2_grams_per_kwh is not None:
        columns["kg CO2"] = lambda row: amount(row.co2_kg, total.co2_kg)
    if report.prices.are_set:
        columns["Cost"] = lambda row: money(row.cost, total.cost)

    def cells(name: str, usage: Usage) -> list[str]:
        return [name, *(cell(usage) for cell in columns.values())]

    shown, folded = table.held, []
    if len(shown) > most + 1:
        top = set(heapq.nlargest(most, shown, key=lambda key: table.held[key].gpu_hours))
        shown = {key: row for key, row in table.held.items() if key in top}
        folded = [row for key, row in table.held.items() if key not in top]
    others = {
        f"({len(folded):,} more)": added(folded) if folded else None,
        "(unheld)": table.unheld,
        "(unattributed)": table.unattributed,
    }
    rest = {name: usage for name, usage in others.items() if usage}
    return Cells(
        [grouping_title(report), *columns],
        [cells(_name(report, key), usage) for key, usage in shown.items()],
        [cells(name, usage) for name, usage in rest.items()],
        cells("Total", total),
        [usage.gpu_hours for usage in (*shown.values(), *rest.values())],
    )


def grouping_title(report: Report) -> str:
    by = printable(report.usage.grouping.by)
    return by.upper() if by in ("gpu", "uuid") else by[0].upper() + by[1:]


def _name(report: Report, key: Key) -> str:
    if report.usage.grouping.by == "gpu":
        host, gpu, _, model = key
        key = (host if len(report.hosts) > 1 else None, gpu, short_model(model or ""))
    return " ".join(filter(None, key)) or "(none)"


def scope(report: Report) -> str:
    hosts = next(iter(report.hosts)) if len(report.hosts) == 1 else None
    where = (
        f"{counted(report.coverage.gpus, 'GPU')} on {hosts or counted(len(report.hosts), 'host')}"
    )
    return f"{where}, only {filters}" if (filters := str(report.selection)) else where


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


def invoice(report: Report) -> str | None:
    table = report.usage
    if not report.prices.are_set or table.all_held.cost is None:
        return None
    rest = {"Unheld": table.unheld, "Unattributed": table.unattributed}
    return f"To invoice: {money(table.all_held.cost, table.total.cost)}." + "".join(
        f" {name} time cost {money(usage.cost, table.total.cost)}."
        for name, usage in rest.items()
        if usage and usage.cost is not None
    )


def rate_notes(report: Report) -> Iterator[str]:
    prices = report.prices
    if prices.are_set:
        yield f"Cost is {printable(str(prices))}."
    if prices.co2_grams_per_kwh is not None:
        yield f"CO2 is {prices.co2_grams_per_kwh:g} g per kWh, at a PUE of {prices.pue:g}."


def more_rows_note(report: Report, cells: Cells, for_all: str = FOR_ALL_ROWS) -> str | None:
    if len(cells.held) == len(report.usage.held):
        return None
    return f"These are the top {len(cells.held)} by hours. {for_all}"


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


def report_view(report: Report, simulated: str | None, rows: int = MOST_ROWS) -> Group:
    return Group(*_blocks(report, simulated, usage_cells(report, rows)))


def _blocks(report: Report, simulated: str | None, cells: Cells) -> Iterator[RenderableType]:
    yield Text.assemble(("GPU use", "bold"), f", {report.period}")
    if simulated:
        yield Text(simulated, "yellow")
    if report.hosts:
        yield Text(f"{scope(report)}. {coverage_text(report)}")
        yield _usage_table(cells)
        yield from (Text(line, "bold") for line in [invoice(report)] if line)
    if warning := double_count_warning(report):
        yield Text(warning, "bold red")
    notes = (more_rows_note(report, cells), *rate_notes(report), *report.notes)
    yield from (Text(note, "dim") for note in notes if note)
    if report.boards:
        yield Text("\nBoards, by their faults", "bold")
    for board in report.boards[:MAX_LISTED]:
        yield Text(f"  {board_place(board)}, {board.uuid}")
        yield _indented(Text(board_record(board)))
    yield from _more(len(report.boards))
    if report.health_changes:
        yield Text("\nHealth changes", "bold")
    for change in report.health_changes[:MAX_LISTED]:
        yield Text(f"  {change.tag('host')}, {local_time(change.time_ns)}")
        colour = HEALTH_COLOURS.get(change.fields["code"], "")
        yield _indented(Text(change.fields["message"], colour))
    yield from _more(len(report.health_changes))
    if report.faults or (report.knows_faults and not report.boards):
        yield Text("\nFaults" if report.faults else "\nNo faults.", "bold")
    for fault in report.faults[:MAX_LISTED]:
        when = local_time(fault.times_ns[-1])
        if (count := len(fault.times_ns)) > 1:
            when = f"{count:,} times, last {when}"
        yield Text(f"  {fault_place(fault)}, {when}")
        yield _indented(Text(fault.message, "red" if fault.is_grave else "yellow"))
    yield from _more(len(report.faults))
    if report.runs:
        yield Text("\nRuns", "bold")
    for run in report.runs[:MAX_LISTED]:
        yield Text(f"  {run.host}, {local_time(run.start_ns)}")
        yield _indented(Text(run_outcome(run)))
    yield from _more(len(report.runs))


def _indented(text: Text) -> Padding:
    return Padding(text, (0, 0, 0, 4), expand=False)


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
