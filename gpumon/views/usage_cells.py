"""The cells of a report's table, which the terminal and the pages share."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpumon.model.causes import Cause
from gpumon.model.formats import amount, capitalized, gib, percent, short_model
from gpumon.model.points import printable
from gpumon.queries.report import Report
from gpumon.queries.totals import CAUSE, Key
from gpumon.queries.usage import Usage, UsageTable, usage_sum
from gpumon.views.period_text import PART_MARK, period_label

DEFAULT_ROWS = 25
ALL_ROWS_HINT = "--rows all, --csv and --json give all."


class UsageRow(NamedTuple):
    cells: list[str]
    gpu_hours: float
    is_named: bool  # False for the merged small rows, unheld time and unattributed time


class UsageCells(NamedTuple):
    """The texts of a report's table."""

    header: list[str]
    name_count: int  # this many columns name a row, and the others have numbers
    sections: list[list[UsageRow]]  # one for each period of --every, or only one
    total: list[str]
    notes: list[str]
    has_periods: bool  # the first column names the period

    @property
    def rows(self) -> list[UsageRow]:
        return [row for section in self.sections for row in section]


def usage_cells(
    report: Report, max_rows: int = DEFAULT_ROWS, all_rows_hint: str = ALL_ROWS_HINT
) -> UsageCells:
    """Formats the table. Beyond `max_rows` in one period, its smallest rows are merged into one."""
    every, columns = report.every, _number_columns(report)
    titles = [_title(name) for name in (*filter(None, [every]), *report.usage.grouping.parts)]

    def cells(names: Sequence[str], usage: Usage) -> list[str]:
        blanks = [""] * (len(titles) - len(names))
        return [*names, *blanks, *(cell(usage) for cell in columns.values())]

    sections, notes = [], {}
    for period, table in report.tables:
        label = [period_label(period, every)] if every else []
        sections.append(
            [
                UsageRow(cells([*label, *names], usage), usage.gpu_hours, is_named)
                for names, usage, is_named in _named_rows(report, table, max_rows)
            ]
        )
        if label and label[0].endswith(PART_MARK):
            notes["part"] = f"{PART_MARK} The report has only a part of this {every}."
        if _is_too_long(table, max_rows):
            each = f" of each {every}" if every else ""
            notes["top"] = f"These are the top {max_rows}{each} by hours. {all_rows_hint}"
    total = cells(["Total"], report.usage.total)
    header = [*titles, *columns]
    return UsageCells(header, len(titles), sections, total, list(notes.values()), bool(every))


def _named_rows(
    report: Report, table: UsageTable, max_rows: int
) -> Iterator[tuple[list[str], Usage, bool]]:
    held, merged = table.held, []
    if _is_too_long(table, max_rows):
        largest = set(heapq.nlargest(max_rows, held, key=lambda key: table.held[key].gpu_hours))
        held = {key: row for key, row in table.held.items() if key in largest}
        merged = [row for key, row in table.held.items() if key not in largest]
    yield from ((row_names(report, key), usage, True) for key, usage in held.items())
    rest = table.rest
    kept = set(heapq.nlargest(max(2, max_rows), rest, key=lambda row: rest[row].gpu_hours))
    if merged := merged + [usage for row, usage in rest.items() if row not in kept]:
        yield [f"({len(merged):,} more)"], usage_sum(merged), False
    for kind, key in (row for row in rest if row in kept):
        names = row_names(report, key, f"({kind})") if key else [f"({kind})"]
        if table.grouping.cause_index is None and f"({kind})" not in names:
            names[-1] += f" ({kind})"
        yield names, rest[kind, key], False


def _is_too_long(table: UsageTable, max_rows: int) -> bool:
    return len(table.held) > max_rows + 1


def _number_columns(report: Report) -> dict[str, Callable[[Usage], str]]:
    total = report.usage.total
    # The number of decimals must suit the rows, which are far smaller than a total of many periods.
    hours, kwh, co2_kg = (
        max((getattr(table.total, name) or 0 for _, table in report.tables), default=0)
        for name in ("gpu_hours", "energy_kwh", "co2_kg")
    )
    columns: dict[str, Callable[[Usage], str]] = {
        "GPU-hours": lambda row: amount(row.gpu_hours, hours),
        "Idle h": lambda row: amount(row.idle_gpu_hours, hours),
        "Use": lambda row: percent(row.utilization_percent),
        "Peak GiB": lambda row: gib(row.peak_memory_bytes),
        "kWh": lambda row: amount(row.energy_kwh, kwh),
    }
    if report.is_about_causes:  # these readings are not divided among the causes
        del columns["Idle h"], columns["Use"], columns["Peak GiB"]
    if report.usage.has_whole_gpu_rows:
        columns["Unheld kWh"] = lambda row: amount(row.unheld_energy_kwh, kwh)
    if report.prices.co2_grams_per_kwh is not None:
        columns["kg CO2"] = lambda row: amount(row.co2_kg, co2_kg)
    if report.prices.are_set:
        columns["Cost"] = lambda row: report.prices.money(row.cost, total.cost)
    return columns


def _title(name: str) -> str:
    name = printable(name)
    return name.upper() if name in ("gpu", "uuid") else capitalized(name)


def row_names(report: Report, key: Key, missing: str = "(none)") -> list[str]:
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
        if columns[0].tag == CAUSE:
            shown = {name: Cause(values[columns[0]]).words}
        texts.append(" ".join(filter(None, shown.values())) or missing)
    return texts
