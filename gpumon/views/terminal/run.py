"""The summary of a run or a job."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from gpumon.jobs.endings import signal_name
from gpumon.jobs.summary import Run, RunFigures, RunSummary
from gpumon.model.formats import duration, energy, gib, money, percent, short_model
from gpumon.model.gpus import Gpu
from gpumon.model.periods import local_time
from gpumon.model.points import printable

HEADER = ("GPU", "Model", "Held", "Use (p10-p90)", "SMs", "Tensor", "Peak GiB", "Energy")


def run_text(summary: RunSummary) -> Group:
    run, verdict = summary.run, summary.verdict
    title = f"gpumon: {run.command} {ending(run)} after {duration(run.duration_seconds)}"
    parts: list[RenderableType] = [
        Text(),
        _text(title, "bold"),
        _indented(_text(identity(run), "dim")),
    ]
    if summary.gpus:
        parts.append(_indented(_table(summary)))
    if (cost := summary.total.cost) is not None:
        parts.append(_indented(Text(f"Cost: {money(cost)} ({summary.prices})")))
    colour = "yellow" if verdict.findings else "green" if verdict.outcome == "nothing_found" else ""
    parts.append(Text(f"Verdict: {verdict.short}", f"bold {colour}"))
    for finding in verdict.findings:
        parts += [
            _indented(Text(finding.heading, "bold")),
            _indented(_text(finding.evidence), 4),
            _indented(Text(f"Try: {finding.advice}"), 4),
        ]
    parts += [_indented(_text(f"Next time: {words}")) for words in verdict.next_time]
    return Group(*parts, *(_indented(_text(f"Note: {note}", "dim")) for note in verdict.notes))


def ending(run: Run) -> str:
    if run.is_running:
        return "still runs"
    if run.exit_status is None:
        return "was last seen"
    if run.signal:
        return f"was ended by {signal_name(run.signal)}"
    return f"failed with status {run.exit_status}" if run.exit_status else "finished"


def identity(run: Run) -> str:
    parts = [f"ID {run.id}", run.name, run.user, run.account and f"account {run.account}"]
    parts += [run.host and f"on {run.host}", f"from {local_time(run.start_ns)}"]
    return ", ".join(filter(None, [*parts, *(f"{key}={value}" for key, value in run.tags)]))


def gpu_label(gpu: Gpu) -> str:
    return f"{gpu.id.host or ''} {gpu.index}".lstrip()


def gpu_rows(summary: RunSummary) -> list[list[str]]:
    return [[gpu_label(t.gpu), short_model(t.gpu.model), *cells(use)] for t, use in summary.gpus]


def total_row(summary: RunSummary) -> list[str] | None:
    return ["All", "", *cells(summary.total)] if len(summary.gpus) > 1 else None


def cells(usage: RunFigures) -> list[str]:
    use = percent(usage.utilization_percent)
    if usage.utilization_percent is not None:
        use += f" ({usage.utilization_p10_percent:.0f}-{usage.utilization_p90_percent:.0f})"
    memory = gib(usage.peak_memory_bytes)
    if usage.memory_total_bytes:
        memory += f"/{usage.memory_total_bytes / 2**30:.0f}"
    activity = map(percent, (usage.sm_active_percent, usage.tensor_active_percent))
    return [
        duration(usage.held_seconds),
        use,
        *activity,
        memory,
        energy(usage.energy_joules, usage.energy_estimated),
    ]


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _indented(part: RenderableType, columns: int = 2) -> Padding:
    return Padding(part, (0, 0, 0, columns), expand=False)


def _table(summary: RunSummary) -> Table:
    # Only the model gives way on a narrow screen.
    numbers = (Column(name, justify="right", no_wrap=True) for name in HEADER[2:])
    table = Table(Column(HEADER[0], no_wrap=True), HEADER[1], *numbers, box=None, pad_edge=False)
    for row in filter(None, [*gpu_rows(summary), total_row(summary)]):
        table.add_row(*(Text(cell, no_wrap=True) for cell in row))
    return table
