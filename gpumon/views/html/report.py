"""A report as one HTML page."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from gpumon.accounting.prices import JOULES_PER_KWH
from gpumon.model.formats import (
    GIB,
    UNKNOWN,
    amount,
    counted,
    percent,
    share,
    short_duration,
)
from gpumon.model.periods import SECOND, local_time
from gpumon.model.points import Point, Tags
from gpumon.queries.events import FaultRecord, RunRecord
from gpumon.queries.report import Report
from gpumon.queries.report_charts import ChartData
from gpumon.views import report_text
from gpumon.views.health_wording import holder_sentence, last_holder_sentence
from gpumon.views.html.budgets import budgets_block
from gpumon.views.html.causes import cause_values
from gpumon.views.html.charts import Chart, Drawing, Line, Mark, time_charts
from gpumon.views.html.page import Figure, render
from gpumon.views.period_text import period_text
from gpumon.views.usage_cells import ALL_ROWS_HINT, DEFAULT_ROWS, usage_cells

# The field, the title, the unit, the field's divisor, and the lowest top of the axis.
_CHARTS = (
    ("utilization_percent", "Utilization", "%", 1, 100),
    ("memory_used_bytes", "Memory in use", "GiB", GIB, None),
    ("power_watts", "Power", "W", 1, None),
    ("temperature_celsius", "Temperature", "°C", 1, None),
)


def report_page(report: Report, simulated_note: str | None, rows: int = DEFAULT_ROWS) -> str:
    return render("report.html", **report_values(report, simulated_note, rows, ALL_ROWS_HINT))


def report_values(
    report: Report, simulated_note: str | None, rows: int, all_rows_hint: str
) -> dict[str, Any]:
    charts = report.charts
    cells = usage_cells(report, rows, all_rows_hint)
    most_hours = max((each.total.gpu_hours for _, each in report.tables), default=0)
    notes = [*cells.notes, *report_text.rate_notes(report)]
    notes += [report_text.coverage_text(report), *report.notes]
    return dict(  # noqa: C408
        title="GPU use",
        subtitle=f"{period_text(report.period)} · {report_text.scope_text(report)}",
        report=report,
        simulated_note=simulated_note,
        double_count=report_text.double_count_warning(report),
        figures=list(_figures(report)),
        grouping=report_text.grouping_text(report),
        usage=cells,
        shares=[100 * row.gpu_hours / (most_hours or 1) for row in cells.rows],
        notes=[note for note in notes if note],
        causes=cause_values(report),
        budgets=report.budgets and budgets_block(report.budgets, rows),
        drawing=charts and _drawing(report, charts),
        step=charts and short_duration(charts.step_ns / SECOND),
        faults=[fault_cells(fault) for fault in report.faults],
        boards=[
            [report_text.board_place(b), b.uuid, report_text.board_problems(b)]
            for b in report.boards
        ],
        health_changes=[
            [local_time(change.time_ns), change.tag("host"), change.fields["message"]]
            for change in report.health_changes
        ],
        runs=[_run_cells(run) for run in report.runs],
    )


def _figures(report: Report) -> Iterator[Figure]:
    total = report.usage.total
    held, idle = report.usage.all_held.gpu_hours, total.idle_gpu_hours
    yield Figure("GPU-hours held", amount(held), f"of {amount(total.gpu_hours)} recorded")
    idle_share = share(100 * idle / held) if held and idle is not None else UNKNOWN
    yield Figure("Held but idle", idle_share, f"{amount(idle, held)} GPU-hours")
    yield Figure("Energy", f"{amount(total.energy_kwh)} kWh", "GPU boards only")
    if total.co2_kg is not None:
        yield Figure("CO2", f"{amount(total.co2_kg)} kg", f"at a PUE of {report.prices.pue:g}")
    if invoice := report_text.invoice_amount(report):
        with_unheld = (
            f"{report.prices.money(total.cost)} with unheld time" if report.usage.unheld else ""
        )
        yield Figure("To invoice", invoice, with_unheld)
    faults = sum(fault.failure_count for fault in report.faults)
    harmless = sum(fault.failure_count for fault in report.faults if not fault.is_grave)
    if report.knows_faults:
        yield Figure(
            "Faults", f"{faults:,}", f"{harmless:,} harmless to the GPUs" if faults else ""
        )
    yield Figure("Data covers", share(report.coverage.percent), "of the period")


def reading_charts(groups: Sequence[tuple[str, Sequence[Point]]]) -> list[Chart]:
    """Returns a chart for each reading. Each group, a label with its means, gives one line."""

    def line(label: str, points: Sequence[Point], field: str, divisor: float) -> Line:
        known = (point for point in points if field in point.fields)
        return Line(label, [(p.time_ns / SECOND, p.fields[field] / divisor) for p in known])

    return [
        Chart(title, unit, [line(*group, field, divisor) for group in groups], top)
        for field, title, unit, divisor, top in _CHARTS
    ]


def _drawing(report: Report, data: ChartData) -> Drawing:
    groups = groupby(data.means, lambda point: point.tags)
    charts = reading_charts([(_line_label(tags, report), list(points)) for tags, points in groups])
    start, end = (time_ns / SECOND for time_ns in data.extent)
    step = data.step_ns / SECOND
    marks = _marks(report)
    end = max([end, *(mark.time for mark in marks)])
    return time_charts(charts, start, end, marks, step)


def _line_label(tags: Tags, report: Report) -> str:
    named = dict(tags)
    if "gpu" not in named:
        return named.get("host", f"Mean of {counted(report.coverage.gpus, 'GPU')}")
    name = f"GPU {named['gpu']}"
    return f"{named.get('host')} {name}" if len(report.hosts) > 1 else name


def _marks(report: Report) -> list[Mark]:
    marks = [
        Mark(
            t / SECOND,
            f"{report_text.fault_place(f)}: {f.message} {holder_sentence(f, t)}".rstrip(),
            "bad" if f.is_grave else "warn",
        )
        for f in report.faults
        for t in f.times_ns
    ]
    for run in report.runs:
        if run.end:
            marks.append(Mark(run.start_ns / SECOND, f"{run.host}: a run started."))
        time_ns = run.end.time_ns if run.end else run.start_ns
        marks.append(Mark(time_ns / SECOND, f"{run.host}: {run.message}"))
    return marks


def fault_cells(fault: FaultRecord) -> list[str]:
    first, last = local_time(fault.times_ns[0]), local_time(fault.times_ns[-1])
    what = f"{fault.message} {last_holder_sentence(fault)}".rstrip()
    return [report_text.fault_place(fault), what, f"{len(fault.times_ns):,}", first, last]


def _run_cells(run: RunRecord) -> list[str | None]:
    fields = run.end.fields if run.end else {}
    use, joules = fields.get("run_utilization_percent"), fields.get("run_energy_joules")
    kwh = None if joules is None else joules / JOULES_PER_KWH
    return [
        local_time(run.start_ns),
        run.host,
        report_text.run_outcome(run),
        percent(use),
        amount(kwh),
    ]
