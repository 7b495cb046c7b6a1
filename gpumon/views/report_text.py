"""The words and table cells of a report, which the terminal and the pages share."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpumon.model.formats import amount, counted, gib, percent, share, short_model
from gpumon.model.points import printable
from gpumon.model.states import Health, word
from gpumon.queries.events import FaultRecord, RunRecord
from gpumon.queries.health import BoardRank
from gpumon.queries.report import Report
from gpumon.queries.totals import Key
from gpumon.queries.usage import Usage, usage_sum

DEFAULT_ROWS = 25
ALL_ROWS_HINT = "--rows all, --csv and --json give all."


class UsageCells(NamedTuple):
    """The texts of a report's table."""

    header: list[str]
    name_count: int  # this many columns name a row, and the others have numbers
    held: list[list[str]]
    rest: list[list[str]]  # the merged small rows, unheld time and unattributed time
    total: list[str]
    hours: list[float]  # the GPU-hours of each row, without the total


def usage_cells(report: Report, max_rows: int = DEFAULT_ROWS) -> UsageCells:
    """Formats the table. Beyond `max_rows`, the rows with the fewest hours are merged into one."""
    table, total = report.usage, report.usage.total
    columns: dict[str, Callable[[Usage], str]] = {
        "GPU-hours": lambda row: amount(row.gpu_hours, total.gpu_hours),
        "Idle h": lambda row: amount(row.idle_gpu_hours, total.gpu_hours),
        "Use": lambda row: percent(row.utilization_percent),
        "Peak GiB": lambda row: gib(row.peak_memory_bytes),
        "kWh": lambda row: amount(row.energy_kwh, total.energy_kwh),
    }
    if table.has_whole_gpu_rows:
        columns["Unheld kWh"] = lambda row: amount(row.unheld_energy_kwh, total.energy_kwh)
    if report.prices.co2_grams_per_kwh is not None:
        columns["kg CO2"] = lambda row: amount(row.co2_kg, total.co2_kg)
    if report.prices.are_set:
        columns["Cost"] = lambda row: report.prices.money(row.cost, total.cost)

    titles = [_title(name) for name in table.grouping.parts]

    def cells(names: Sequence[str], usage: Usage) -> list[str]:
        blanks = [""] * (len(titles) - len(names))
        return [*names, *blanks, *(cell(usage) for cell in columns.values())]

    shown, merged = table.held, []
    if len(shown) > max_rows + 1:
        largest = set(heapq.nlargest(max_rows, shown, key=lambda key: table.held[key].gpu_hours))
        shown = {key: row for key, row in table.held.items() if key in largest}
        merged = [row for key, row in table.held.items() if key not in largest]
    others = {
        f"({len(merged):,} more)": usage_sum(merged) if merged else None,
        "(unheld)": table.unheld,
        "(unattributed)": table.unattributed,
    }
    rest = {name: usage for name, usage in others.items() if usage}
    return UsageCells(
        [*titles, *columns],
        len(titles),
        [cells(_row_names(report, key), usage) for key, usage in shown.items()],
        [cells([name], usage) for name, usage in rest.items()],
        cells(["Total"], total),
        [usage.gpu_hours for usage in (*shown.values(), *rest.values())],
    )


def grouping_text(report: Report) -> str:
    """Returns the groupings as they follow "By" in a heading."""
    names = report.usage.grouping.parts
    return " and ".join("GPU" if name == "gpu" else name for name in names)


def _title(name: str) -> str:
    name = printable(name)
    return name.upper() if name in ("gpu", "uuid") else name[0].upper() + name[1:]


def _row_names(report: Report, key: Key) -> list[str]:
    """Returns a text for each grouping. A GPU or a job omits what another grouping shows."""
    grouping, texts = report.usage.grouping, []
    values = dict(zip(grouping.columns, key, strict=False))
    for name, columns in grouping.parts.items():
        shown = {
            c.name: values[c] for c in columns if c.name == name or c.name not in grouping.parts
        }
        if name == "gpu":
            host = shown.get("host") if len(report.hosts) > 1 else None
            shown = {
                "host": host,
                "gpu": shown["gpu"],
                "model": short_model(shown.get("model") or ""),
            }
        texts.append(" ".join(filter(None, shown.values())) or "(none)")
    return texts


def scope_text(report: Report) -> str:
    """Says which GPUs and hosts the report covers, and with which filters."""
    count = len(report.hosts)
    hosts = next(iter(report.hosts)) if count == 1 else counted(count, "host")
    where = f"{counted(report.coverage.gpus, 'GPU')} on {hosts}"
    return f"{where}, only {filters}" if (filters := str(report.selection)) else where


def coverage_text(report: Report) -> str:
    text = f"Data covers {share(report.coverage.percent)} of the period"
    lowest = sorted((coverage.percent, host) for host, coverage in report.hosts.items())[:3]
    if lagging := [f"{h} {share(p)}" for p, h in lowest if p < report.coverage.percent - 1]:
        text += f" (least: {', '.join(lagging)})"
    return f"{text}."


def double_count_warning(report: Report) -> str | None:
    if not (hosts := report.double_counted_hosts):
        return None
    names = ", ".join(hosts) if len(hosts) <= 5 else f"{', '.join(hosts[:5])} and more"
    return (
        f"On {names}, more time was booked than passed, so the sums are too high. Two daemons"
        " booked the same GPU there. Run gpumon doctor on that host."
    )


def invoice_text(report: Report) -> str | None:
    table = report.usage
    if not report.prices.are_set or table.all_held.cost is None:
        return None
    rest = {"Unheld": table.unheld, "Unattributed": table.unattributed}
    return f"To invoice: {report.prices.money(table.all_held.cost, table.total.cost)}." + "".join(
        f" {name} time cost {report.prices.money(usage.cost, table.total.cost)}."
        for name, usage in rest.items()
        if usage and usage.cost is not None
    )


def rate_notes(report: Report) -> Iterator[str]:
    prices = report.prices
    if any(rates.are_set for rates in prices.all_rates) and not report.lacks_points:
        yield f"Cost is {printable(str(prices))}."
    if prices.co2_grams_per_kwh is not None:
        yield f"CO2 is {prices.co2_grams_per_kwh:g} g per kWh, at a PUE of {prices.pue:g}."


def more_rows_note(
    report: Report, cells: UsageCells, all_rows_hint: str = ALL_ROWS_HINT
) -> str | None:
    if len(cells.held) == len(report.usage.held):
        return None
    return f"These are the top {len(cells.held)} by hours. {all_rows_hint}"


def fault_place(fault: FaultRecord) -> str:
    return " ".join(filter(None, (fault.host, fault.gpu and f"GPU {fault.gpu}")))


def board_place(board: BoardRank) -> str:
    return f"{board.host} GPU {board.gpu}"


def board_problems(board: BoardRank) -> str:
    parts = [counted(board.faults, "fault")] if board.faults else []
    if board.worst_health:
        reason = f" ({board.reason})" if board.reason else ""
        parts.append(f"{word(Health(board.worst_health))} at its worst{reason}")
    return "; ".join(parts)


def run_outcome(run: RunRecord) -> str:
    return run.message if run.end else f"{run.message} Its end is not in this period."
