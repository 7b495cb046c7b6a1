"""Makes the text of the tables and headings of jobs and runs, for the terminal and the pages."""

from collections.abc import Callable, Sequence

from gpumon.accounting.prices import Prices
from gpumon.jobs.endings import signal_name
from gpumon.jobs.summary import Run, RunFigures, RunSummary
from gpumon.model.formats import (
    UNKNOWN,
    amount,
    duration,
    energy,
    gib,
    percent,
    short_duration,
    short_model,
)
from gpumon.model.gpus import Gpu
from gpumon.model.periods import TimeForm, local_time
from gpumon.queries.job_rows import ENDED, RUNNING, JobRow

GPU_HEADER = ("GPU", "Model", "Held", "Use (p10-p90)", "SMs", "Tensor", "Peak GiB", "Energy")
NUMBER_COLUMNS = ("GPUs", "Time", "GPU h", "Use", "Idle h", "kWh", "Cost")


def job_cells(jobs: Sequence[JobRow], prices: Prices) -> list[list[str]]:
    """Returns the list of jobs as rows of text. The first row is the header."""

    def largest(name: str) -> float:
        return max((getattr(job.in_period, name) or 0 for job in jobs), default=0)

    hours, idle, energy, cost = map(largest, ("gpu_hours", "idle_gpu_hours", "energy_kwh", "cost"))
    columns: dict[str, Callable[[JobRow], str | None]] = {
        "ID": lambda job: job.id,
        "User": lambda job: job.user,
        "Name": lambda job: job.name,
        "Hosts": lambda job: job.hosts[0] + (f" +{len(job.hosts) - 1}" if job.hosts[1:] else ""),
        "Start": lambda job: local_time(job.start_ns, TimeForm.TABLE_MINUTE),
        "GPUs": lambda job: str(job.gpus),
        "Time": lambda job: short_duration(job.duration_seconds),
        "GPU h": lambda job: amount(job.in_period.gpu_hours, hours),
        "Use": lambda job: percent(job.in_period.utilization_percent),
        "Idle h": lambda job: amount(job.in_period.idle_gpu_hours, idle or hours),
        "kWh": lambda job: amount(job.in_period.energy_kwh, energy),
        **({"Cost": lambda job: prices.money(job.in_period.cost, cost)} if prices.are_set else {}),
        "Verdict": _verdict_cell,
    }
    return [list(columns), *([cell(job) or UNKNOWN for cell in columns.values()] for job in jobs)]


def period_note(jobs: Sequence[JobRow]) -> str | None:
    """Says which columns are the period's, if any job has used more than that."""
    if any(job.in_period != job.whole for job in jobs):
        return "Hours, use, kWh and cost are those within the period."
    return None


def _verdict_cell(job: JobRow) -> str:
    state = {RUNNING: "running", ENDED: f"status {job.exit_status}" if job.exit_status else ""}
    return ": ".join(filter(None, (state.get(job.state, "end not seen"), job.verdict)))


def how_it_ended(run: Run) -> str:
    """Returns a phrase that can follow the command's name, such as "finished"."""
    if run.is_running:
        return "still runs"
    if run.exit_status is None:
        return "ended"
    if run.signal:
        return f"was ended by {signal_name(run.signal)}"
    return f"failed with status {run.exit_status}" if run.exit_status else "finished"


def run_details(run: Run) -> str:
    """Returns the run's ID, name, user, host, start, wait and tags in one line."""
    parts = [f"ID {run.id}", run.name, run.user, run.account and f"account {run.account}"]
    if run.project not in (None, run.account, dict(run.tags).get("project")):
        parts.append(f"project {run.project}")
    parts += [run.host and f"on {run.host}", f"from {local_time(run.start_ns)}"]
    if run.queued_seconds:
        parts.append(f"after {duration(run.queued_seconds)} in Slurm's queue")
    if run.waited_seconds:
        parts.append(f"after a wait of {duration(run.waited_seconds)}")
    return ", ".join(filter(None, [*parts, *(f"{key}={value}" for key, value in run.tags)]))


def _gpu_label(gpu: Gpu) -> str:
    return f"{gpu.id.host or ''} {gpu.index}".lstrip()


def gpu_rows(summary: RunSummary) -> list[list[str]]:
    return [
        [_gpu_label(trace.gpu), short_model(trace.gpu.model), *_figure_cells(figures)]
        for trace, figures in summary.gpus
    ]


def total_row(summary: RunSummary) -> list[str] | None:
    """Returns None for a job on one GPU, which needs no total."""
    return ["All", "", *_figure_cells(summary.total)] if len(summary.gpus) > 1 else None


def _figure_cells(figures: RunFigures) -> list[str]:
    use = percent(figures.utilization_percent)
    if figures.utilization_percent is not None:
        use += f" ({figures.utilization_p10_percent:.0f}-{figures.utilization_p90_percent:.0f})"
    memory = gib(figures.peak_memory_bytes)
    if figures.memory_total_bytes:
        memory += f"/{gib(figures.memory_total_bytes, 0)}"
    activity = map(percent, (figures.sm_active_percent, figures.tensor_active_percent))
    return [
        duration(figures.held_seconds),
        use,
        *activity,
        memory,
        energy(figures.energy_joules, figures.energy_estimated),
    ]
