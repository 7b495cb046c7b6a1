"""A report as one HTML page."""

from itertools import groupby

from gpumon.accounting.prices import JOULES_PER_KWH
from gpumon.model.formats import UNKNOWN, counted, money, percent, short_duration
from gpumon.model.periods import local_time
from gpumon.model.points import Tags
from gpumon.queries.report import ChartData, Report
from gpumon.views.html import page
from gpumon.views.html.charts import Chart, Line, Mark, time_charts
from gpumon.views.html.page import Content, Figure, Html
from gpumon.views.terminal import report as words
from gpumon.views.terminal.report import amount, share

MAX_LISTED = 200
_CHARTS = (
    ("utilization_percent", "Utilization", "%", 1, 100),
    ("memory_used_bytes", "Memory in use", "GiB", 2**30, None),
    ("power_watts", "Power", "W", 1, None),
    ("temperature_celsius", "Temperature", "°C", 1, None),
)


def report_html(report: Report, simulated: str | None) -> str:
    warning = words.double_count_warning(report)
    return page.page(
        "GPU use",
        f"{report.period} · {words.scope(report)}",
        _figures(report) if report.hosts else None,
        page.note(simulated, "info") if simulated else None,
        page.note(warning, "bad", "Counted twice") if warning else None,
        _usage(report) if report.hosts else page.note(" ".join(report.notes)),
        _charts(report, report.charts) if report.charts else None,
        _faults(report),
        _runs(report) if report.runs else None,
    )


def _figures(report: Report) -> Html:
    total = report.usage.total
    held = sum(usage.gpu_hours for usage in report.usage.held.values())
    idle, cost = total.idle_gpu_hours, total.cost
    faults = sum(len(fault.times_ns) for fault in report.faults)
    grave = sum(len(fault.times_ns) for fault in report.faults if fault.is_grave)
    return page.figures(
        Figure("GPU-hours held", amount(held), f"of {amount(total.gpu_hours)} recorded"),
        Figure(
            "Held but idle",
            share(100 * idle / held) if held and idle is not None else UNKNOWN,
            f"{amount(idle, held)} GPU-hours",
        ),
        Figure("Energy", f"{amount(total.energy_kwh)} kWh", "GPU boards only"),
        *([] if cost is None else [Figure("Cost", money(cost), "with unheld time")]),
        Figure("Faults", f"{faults:,}", f"{faults - grave:,} from applications" * bool(faults)),
        Figure("Data covers", share(report.coverage.percent), "of the period"),
    )


def _usage(report: Report) -> Html:
    cells, table = words.usage_cells(report), report.usage
    usages = [*table.held.values(), table.unheld, *filter(None, [table.unattributed])]
    rows: list[list[Content]] = [
        [name, page.meter(100 * usage.gpu_hours / (table.total.gpu_hours or 1), hours), *others]
        for usage, (name, hours, *others) in zip(usages, cells.held + cells.rest, strict=True)
    ]
    notes = (
        "Idle hours are the part of the held hours in which the holder ran no GPU work."
        " Use is the mean utilization. Unheld is time with no process on the GPU.",
        words.price_note(report),
        words.coverage_text(report),
        *report.notes,
    )
    return page.section(
        f"By {'GPU' if table.by == 'gpu' else table.by}",
        page.table(cells.header, rows, cells.total),
        page.small_print(" ".join(filter(None, notes))),
    )


def _charts(report: Report, timeline: ChartData) -> Html:
    groups = [(tags, list(points)) for tags, points in groupby(timeline.means, lambda p: p.tags)]
    charts = []
    for field, title, unit, divisor, top in _CHARTS:
        lines = [
            Line(
                _label(tags, report),
                [(p.time_ns / 1e9, p.fields[field] / divisor) for p in points if field in p.fields],
            )
            for tags, points in groups
        ]
        charts.append(Chart(title, unit, lines, top))
    start, end = (time_ns / 1e9 for time_ns in timeline.extent)
    step = timeline.step_ns / 1e9
    marks = _marks(report)
    end = max([end, *(mark.time for mark in marks)])
    return page.section(
        "Over time",
        time_charts(charts, start, end, marks, step),
        page.small_print(f"Each value is a mean per GPU over {short_duration(step)}."),
    )


def _label(tags: Tags, report: Report) -> str:
    named = dict(tags)
    if "gpu" not in named:
        return named.get("host", f"Mean of {counted(report.coverage.gpus, 'GPU')}")
    return f"{named.get('host')} " * (len(report.hosts) > 1) + f"GPU {named['gpu']}"


def _marks(report: Report) -> list[Mark]:
    marks = [
        Mark(t / 1e9, f"{words.fault_place(f)}: {f.message}", "bad" if f.is_grave else "warn")
        for f in report.faults
        for t in f.times_ns
    ]
    for run in report.runs:
        if run.end:
            marks.append(Mark(run.start_ns / 1e9, f"{run.host}: a run started."))
        time_ns = run.end.time_ns if run.end else run.start_ns
        marks.append(Mark(time_ns / 1e9, f"{run.host}: {run.message}"))
    return marks


def _faults(report: Report) -> Html:
    if not report.faults:
        text = "No Xid, lost GPU or driver outage was recorded."
        return page.section("Faults", page.note(text, "good"))
    rows = (
        [
            *(words.fault_place(fault), fault.message, f"{len(fault.times_ns):,}"),
            *(local_time(fault.times_ns[index]) for index in (0, -1)),
        ]
        for fault in report.faults[:MAX_LISTED]
    )
    table = page.table(["Where", "What", "Times", "First", "Last"], rows, text_columns=(0, 1))
    return page.section("Faults", table, _more(len(report.faults)))


def _runs(report: Report) -> Html:
    rows = []
    for run in report.runs[:MAX_LISTED]:
        fields = run.end.fields if run.end else {}
        use, joules = fields.get("run_utilization_percent"), fields.get("run_energy_joules")
        numbers = (
            percent(use),
            amount(None if joules is None else joules / JOULES_PER_KWH),
        )
        rows.append([local_time(run.start_ns), run.host, words.run_outcome(run), *numbers])
    table = page.table(["Start", "Host", "Outcome", "Use", "kWh"], rows, text_columns=(0, 1, 2))
    return page.section("Runs", table, _more(len(report.runs)))


def _more(count: int) -> Content:
    return page.small_print(f"And {count - MAX_LISTED:,} more.") if count > MAX_LISTED else None
