"""A list of jobs, and two jobs side by side."""

from collections.abc import Callable, Sequence

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from gpumon.jobs.summary import RunSummary
from gpumon.model import formats
from gpumon.model.formats import UNKNOWN, amount, counted, money, percent, short_duration
from gpumon.model.periods import Period, local_time
from gpumon.model.points import printable
from gpumon.queries.jobs import ENDED, RUNNING, JobRow
from gpumon.views.terminal.run import ending

LEAST_CHANGE = 0.05
NUMBER_COLUMNS = ("GPUs", "Time", "Use", "Idle h", "kWh", "Cost")


def job_cells(jobs: Sequence[JobRow], with_cost: bool) -> list[list[str]]:
    """The first row is the header."""

    def largest(name: str) -> float:
        return max((getattr(job, name) or 0 for job in jobs), default=0)

    idle, energy, cost = map(largest, ("idle_gpu_hours", "energy_kwh", "cost"))
    columns: dict[str, Callable[[JobRow], str | None]] = {
        "ID": lambda job: job.id,
        "User": lambda job: job.user,
        "Name": lambda job: job.name,
        "Hosts": lambda job: job.hosts[0] + (f" +{len(job.hosts) - 1}" if job.hosts[1:] else ""),
        "Start": lambda job: local_time(job.start_ns, "%m-%d %H:%M"),
        "GPUs": lambda job: str(job.gpus),
        "Time": lambda job: short_duration(job.duration_seconds),
        "Use": lambda job: percent(job.utilization_percent),
        "Idle h": lambda job: amount(job.idle_gpu_hours, idle),
        "kWh": lambda job: amount(job.energy_kwh, energy),
        **({"Cost": lambda job: money(job.cost, cost)} if with_cost else {}),
        "Verdict": _outcome,
    }
    return [list(columns), *([cell(job) or UNKNOWN for cell in columns.values()] for job in jobs)]


def _outcome(job: JobRow) -> str:
    state = {RUNNING: "running", ENDED: f"status {job.exit_status}" if job.exit_status else ""}
    return ": ".join(filter(None, (state.get(job.state, "end not seen"), job.verdict)))


def jobs_view(
    jobs: Sequence[JobRow], period: Period, most: int, with_cost: bool, width: int
) -> Group:
    title = Text.assemble((counted(len(jobs), "job"), "bold"), f", {period}")
    if not jobs:
        return Group(
            title, Text("gpumon record and gpumon run store them. Try an earlier --since.")
        )
    header, *rows = job_cells(jobs[:most], with_cost)
    hidden = () if width >= 130 else ("Start",) if width >= 110 else ("Start", "Hosts", "kWh")
    shown = [at for at, name in enumerate(header) if name not in hidden]
    table = _table([header[at] for at in shown], [[row[at] for at in shown] for row in rows])
    hint = "gpumon job ID tells more."
    if len(jobs) > most:
        hint = f"These are the first {most}; --rows all and --json give all. {hint}"
    return Group(title, table, Text(hint, "dim"))


def comparison_cells(first: RunSummary, second: RunSummary) -> list[list[str]]:
    """What differs, below a header."""
    numbers: dict[str, tuple[Callable[[RunSummary], float | None], Callable[[float], str]]] = {
        "GPUs": (lambda job: len(job.gpus), str),
        "Time": (lambda job: job.run.duration_seconds, formats.duration),
        "GPU time": (lambda job: job.total.held_seconds, formats.duration),
        "Use": (lambda job: job.total.utilization_percent, percent),
        "SM activity": (lambda job: job.total.sm_active_percent, percent),
        "Tensor activity": (lambda job: job.total.tensor_active_percent, percent),
        "Peak GiB": (lambda job: job.total.peak_memory_bytes, formats.gib),
        "Watts for each GPU": (lambda job: job.total.power_watts, "{:.0f}".format),
        "Energy": (lambda job: job.total.energy_joules, formats.energy),
        "Cost": (lambda job: job.total.cost, money),
    }
    rows = [["", first.run.id, second.run.id, "Change"]]
    one, other = _texts(first), _texts(second)
    rows += [
        [n, one.get(n) or UNKNOWN, other.get(n) or UNKNOWN, ""]
        for n in one | other
        if one.get(n) != other.get(n)
    ]
    for name, (value, form) in numbers.items():
        a, b = value(first), value(second)
        if a is None or b is None:
            if a != b:
                rows.append([name, *(UNKNOWN if v is None else form(v) for v in (a, b)), ""])
        elif abs(b - a) > LEAST_CHANGE * max(a, b):
            rows.append([name, form(a), form(b), f"{b / a - 1:+.0%}" if a else ""])
    return rows


def _texts(job: RunSummary) -> dict[str, str | None]:
    models = sorted({formats.short_model(trace.gpu.model) for trace, _ in job.gpus})
    return {
        "Name": job.run.name,
        "Command": job.run.command,
        "User": job.run.user,
        "Hosts": job.run.host,
        "Model": ", ".join(models),
        "End": ending(job.run),
        **{f"Tag {key}": value for key, value in job.run.tags},
        "Verdict": job.verdict.short,
    }


def likeness(differences: Sequence[object]) -> str:
    if differences:
        return f"All else differs by under {LEAST_CHANGE:.0%}."
    return f"Nothing differs by {LEAST_CHANGE:.0%} or more."


def comparison_view(first: RunSummary, second: RunSummary) -> Group:
    header, *rows = comparison_cells(first, second)
    alike = f"{likeness(rows)} gpumon job ID gives each one's evidence."
    return Group(_table(header, rows), Text(alike, "dim")) if rows else Group(Text(alike))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    columns = (
        Column(
            Text(printable(name)),
            justify="right" if name in NUMBER_COLUMNS else "left",
            no_wrap=name in (*NUMBER_COLUMNS, "ID", "Start"),
            overflow="fold",
        )
        for name in header
    )
    table = Table(
        *columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
