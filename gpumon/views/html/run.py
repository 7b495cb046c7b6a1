"""Shows the summary of a run or a job, or a comparison of jobs, as a page."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpumon.jobs.gpu_trace import GpuTrace
from gpumon.jobs.summary import RunSummary
from gpumon.jobs.timeline import none_if_nan
from gpumon.model.formats import GIB, counted, duration, energy, gib, percent
from gpumon.model.gpus import gpu_names
from gpumon.model.periods import SECOND, Period
from gpumon.views import job_wording
from gpumon.views.comparison import compare
from gpumon.views.html.charts import Chart, Drawing, Line, Mark, time_charts
from gpumon.views.html.flame_graph import flame_graph
from gpumon.views.html.links import Link, host_address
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


def run_page(summary: RunSummary) -> str:
    """Returns a self-contained page."""
    job = run_values(summary)
    return render("run.html", title=job["title"], subtitle=job["subtitle"], job=job)


def served_job_values(summary: RunSummary) -> dict[str, Any]:
    """Returns the values for a job's page in `gpumon serve`, which also links to its hosts."""
    run, job = summary.run, run_values(summary)
    period = Period(run.start_ns, run.start_ns + round(run.duration_seconds * SECOND))
    return {
        "title": job["title"],
        "subtitle": job["subtitle"],
        "job": job,
        "hosts": [Link(name, host_address(name).during(period)) for name in run.host.split(",")],
        "is_final": not run.is_running,
    }


def comparison_page(jobs: Sequence[RunSummary]) -> str:
    return render("comparison.html", **comparison_values(jobs))


def comparison_values(jobs: Sequence[RunSummary]) -> dict[str, Any]:
    """A few jobs get a column and their charts. More jobs get a row each."""
    comparison = compare(jobs)
    tables, shown = [[comparison.header, *comparison.rows]], comparison.jobs
    if len(jobs) > MOST_SIDE_BY_SIDE:
        tables, shown = comparison.turned(), []
    return {
        "title": counted(len(jobs), "job"),
        "subtitle": "The oldest comes first.",
        "tables": tables,
        "footer": comparison.footer,
        "jobs": [*map(run_values, shown)],
    }


def run_values(summary: RunSummary) -> dict[str, Any]:
    run = summary.run
    return dict(  # noqa: C408
        title=run.name or run.command,
        subtitle=f"{job_wording.run_details(run)}. It {job_wording.how_it_ended(run)}.",
        figures=list(_figures(summary)),
        verdict=summary.verdict,
        sections=detail_sections(summary),
        flame_graph=flame_graph(summary.details.profile),
        header=job_wording.GPU_HEADER,
        rows=job_wording.gpu_rows(summary),
        total=job_wording.total_row(summary),
        drawing=_drawing(summary) if summary.gpus else None,
    )


def _figures(summary: RunSummary) -> Iterator[Figure]:
    total, count = summary.total, len(summary.gpus)
    on_gpus = f"on {counted(count, 'GPU')}" if count else ""
    yield Figure("Time", duration(summary.run.duration_seconds), on_gpus)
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


def _drawing(summary: RunSummary) -> Drawing:
    run, gpus = summary.run, [gpu for gpu, _ in summary.gpus]
    start = run.start_ns / SECOND

    def line(label: str, gpu: GpuTrace, name: str, scale: float) -> Line:
        middles = ((start + (b.first + b.last) / 2, b) for b in gpu.timeline.buckets)
        return Line(label, [(at, none_if_nan(bucket.mean(name) / scale)) for at, bucket in middles])

    longest = max(gpus, key=lambda gpu: gpu.total.seconds)
    charts = []
    for title, unit, name, scale, top in _CHARTS:
        lines = [line(gpu_names([trace.gpu]), trace, name, scale) for trace in gpus]
        if name == "cpu_percent":
            lines = [line("CPU", longest, name, scale)]
        charts.append(Chart(title, unit, lines, top))
    faults = [(f.time_ns / SECOND, f.heading) for f in summary.verdict.findings if f.time_ns]
    end = max([start + run.duration_seconds, *(at for at, _ in faults)])
    marks = [Mark(at, heading, "bad") for at, heading in faults]
    # Two samples in neighbouring buckets can be almost two widths apart, and that is no gap.
    step = 1.5 * max(gpu.timeline.width for gpu in gpus)
    return time_charts(charts, start, end, marks, step)
