"""Shows the summary of a run or a job, or a comparison of jobs, as a page."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpumon.jobs.gpu_trace import GpuTrace
from gpumon.jobs.summary import RunSummary
from gpumon.jobs.timeline import none_if_nan
from gpumon.model.formats import GIB, amount, counted, duration, energy, gib, percent, share
from gpumon.model.gpus import gpu_names
from gpumon.model.periods import HOUR_SECONDS, SECOND
from gpumon.views import job_wording
from gpumon.views.comparison import compare
from gpumon.views.html.charts import Chart, Drawing, Line, Mark, time_charts
from gpumon.views.html.flame_graph import flame_graph
from gpumon.views.html.page import Figure, render
from gpumon.views.job_sections import detail_sections

MOST_SIDE_BY_SIDE = 4


class _ChartSpec(NamedTuple):
    title: str
    unit: str
    reading: str  # its name in the timeline
    scale: float  # the reading is divided by this
    least_top: float | None  # the y axis goes at least this high


_CHARTS = (
    _ChartSpec("Utilization", "%", "utilization_percent", 1, 100),
    _ChartSpec("SM activity", "%", "sm_active_percent", 1, 100),
    _ChartSpec("Tensor activity", "%", "tensor_active_percent", 1, 100),
    _ChartSpec("The job's GPU memory", "GiB", "job_memory_bytes", GIB, None),
    _ChartSpec("The job's CPU", "cores", "cpu_percent", 100, 1),
    _ChartSpec("Power", "W", "power_watts", 1, None),
    _ChartSpec("SM clock", "MHz", "sm_clock_mhz", 1, None),
    _ChartSpec("Temperature", "°C", "temperature_celsius", 1, 100),
)


class _Scales(NamedTuple):
    """What the charts of compared jobs have in common."""

    seconds: float
    tops: dict[str, float]  # by the chart's title


def run_page(summary: RunSummary) -> str:
    """Returns a self-contained page."""
    job = run_values(summary)
    return render("run.html", title=job["title"], subtitle=job["subtitle"], job=job)


def comparison_page(jobs: Sequence[RunSummary]) -> str:
    return render("comparison.html", **comparison_values(jobs))


def comparison_values(jobs: Sequence[RunSummary]) -> dict[str, Any]:
    """A few jobs get a column and their charts. More jobs get a row each."""
    comparison = compare(jobs)
    tables, shown = [[comparison.header, *comparison.rows]], comparison.jobs
    if len(jobs) > MOST_SIDE_BY_SIDE:
        tables, shown = comparison.turned(), []
    scales = _shared_scales(shown)
    return {
        "title": counted(len(jobs), "job"),
        "subtitle": "The oldest comes first.",
        "tables": tables,
        "footer": comparison.footer,
        "jobs": [run_values(job, scales) for job in shown],
    }


def run_values(summary: RunSummary, scales: _Scales | None = None) -> dict[str, Any]:
    run = summary.run
    return dict(  # noqa: C408
        id=run.id,
        title=run.name or run.command,
        subtitle=f"{job_wording.run_details(run)}. It {job_wording.how_it_ended(run)}.",
        figures=list(_figures(summary)),
        verdict=summary.verdict,
        sections=detail_sections(summary),
        flame_graph=flame_graph(summary.details.profile),
        header=job_wording.GPU_HEADER,
        rows=job_wording.gpu_rows(summary),
        total=job_wording.total_row(summary),
        drawing=_drawing(summary, scales) if summary.gpus else None,
    )


def _figures(summary: RunSummary) -> Iterator[Figure]:
    total, count = summary.total, len(summary.gpus)
    on_gpus = f"on {counted(count, 'GPU')}" if count else ""
    yield Figure("Time", duration(summary.run.duration_seconds), on_gpus)
    if total.held_seconds and total.idle_seconds is not None:
        held, idle = total.held_seconds / HOUR_SECONDS, total.idle_seconds / HOUR_SECONDS
        detail = f"of {amount(held)} held, or {share(100 * idle / held)}"
        yield Figure("Idle GPU-hours", amount(idle, held), detail)
    if total.utilization_percent is not None:
        spread = f"{total.utilization_p10_percent:.0f} to {total.utilization_p90_percent:.0f}%"
        yield Figure("Utilization", percent(total.utilization_percent), f"mostly {spread}")
    if total.peak_memory_bytes is not None:
        yield Figure("Peak memory", f"{gib(total.peak_memory_bytes)} GiB", "on one GPU")
    if total.energy_joules is not None:
        power = f"{total.power_watts:.0f} W per GPU" if total.power_watts else ""
        yield Figure("Energy", energy(total.energy_joules, total.energy_estimated), power)
    if total.cost is not None:
        yield Figure("Cost", summary.prices.money(total.cost), str(summary.prices))


def _shared_scales(jobs: Sequence[RunSummary]) -> _Scales:
    tops: dict[str, float] = {}
    for chart in (chart for job in jobs if job.gpus for chart in _charts(job)):
        values = (value for line in chart.lines for _, value in line.points if value is not None)
        tops[chart.title] = max([tops.get(chart.title, chart.top or 0), *values])
    return _Scales(max((_end(job) - job.run.start_ns / SECOND for job in jobs), default=0), tops)


def _end(summary: RunSummary) -> float:
    """A fault can come just after the job's last sample."""
    faults = (finding.time_ns for finding in summary.verdict.findings if finding.time_ns)
    return max([summary.run.period.end_ns, *faults]) / SECOND


def _charts(summary: RunSummary) -> Iterator[Chart]:
    start, gpus = summary.run.start_ns / SECOND, [gpu for gpu, _ in summary.gpus]

    def line(label: str, gpu: GpuTrace, name: str, scale: float) -> Line:
        middles = ((start + (b.first + b.last) / 2, b) for b in gpu.timeline.buckets)
        return Line(label, [(at, none_if_nan(bucket.mean(name) / scale)) for at, bucket in middles])

    longest = max(gpus, key=lambda gpu: gpu.total.seconds)
    for title, unit, name, scale, top in _CHARTS:
        lines = [line(gpu_names([trace.gpu]), trace, name, scale) for trace in gpus]
        if name == "cpu_percent":
            lines = [line("CPU", longest, name, scale)]
        yield Chart(title, unit, lines, top)


def _drawing(summary: RunSummary, scales: _Scales | None) -> Drawing:
    start, end, charts = summary.run.start_ns / SECOND, _end(summary), list(_charts(summary))
    if scales:
        end = max(end, start + scales.seconds)
        charts = [chart._replace(top=scales.tops[chart.title]) for chart in charts]
    marks = [
        Mark(f.time_ns / SECOND, f.heading, "bad") for f in summary.verdict.findings if f.time_ns
    ]
    # Two samples in neighbouring buckets can be almost two widths apart, and that is no gap.
    step = 1.5 * max(gpu.timeline.width for gpu, _ in summary.gpus)
    return time_charts(charts, start, end, marks, step)
