"""The summary of `gpumon run`, for the terminal and as JSON."""

import json
import signal

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from gpumon.jobs.findings import Finding, duration
from gpumon.jobs.summary import Run, RunFigures, RunSummary
from gpumon.model.formats import UNKNOWN, gib, money, percent, short_model
from gpumon.model.periods import iso_time
from gpumon.model.points import printable

JSON_VERSION = 1
HEADER = ("GPU", "Model", "Held", "Use (p10-p90)", "SMs", "Tensor", "Peak GiB", "Energy")


def run_text(summary: RunSummary) -> Group:
    run, verdict = summary.run, summary.verdict
    title = f"gpumon: {run.command} {ending(run)} after {duration(run.duration_seconds)}"
    parts: list[RenderableType] = [Text(), _text(title, "bold")]
    if summary.gpus:
        parts.append(_indented(_table(summary)))
    if (cost := summary.total.cost) is not None:
        parts.append(_indented(Text(f"Cost: {money(cost)} ({summary.prices})")))
    colour = "yellow" if verdict.findings else "green" * (verdict.outcome == "nothing_found")
    parts.append(Text(f"Verdict: {verdict.short}", f"bold {colour}"))
    for finding in verdict.findings:
        parts += [
            _indented(Text(finding.heading, "bold")),
            _indented(_text(finding.evidence), 4),
            _indented(Text(f"Try: {finding.advice}"), 4),
        ]
    return Group(*parts, *(_indented(_text(f"Note: {note}", "dim")) for note in verdict.notes))


def run_json(summary: RunSummary) -> str:
    run, verdict = summary.run, summary.verdict
    gpus = [
        {
            "gpu": gpu.gpu.index,
            "uuid": gpu.gpu.uuid,
            "model": gpu.gpu.model,
            "mig_instance": gpu.mig_instance,
        }
        | {"attributed": gpu.is_attributed, **usage._asdict()}
        for gpu, usage in summary.gpus
    ]
    document = {
        "version": JSON_VERSION,
        "run_id": run.id,
        "command": run.command,
        "host": run.host,
        "started": iso_time(run.start_ns),
        "duration_seconds": run.duration_seconds,
        "exit_status": run.exit_status,
        "signal": run.signal,
        "gpus": gpus,
        "total": summary.total._asdict(),
        "outcome": verdict.outcome,
        "verdict": verdict.short,
        "findings": [_finding(finding) for finding in verdict.findings],
        "notes": verdict.notes,
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def ending(run: Run) -> str:
    if run.signal:
        names = {member.value: member.name for member in signal.Signals}
        return f"was ended by {names.get(run.signal, f'signal {run.signal}')}"
    return f"failed with status {run.exit_status}" if run.exit_status else "finished"


def gpu_rows(summary: RunSummary) -> list[list[str]]:
    return [[str(t.gpu.index), short_model(t.gpu.model), *cells(use)] for t, use in summary.gpus]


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
    return [duration(usage.held_seconds), use, *activity, memory, energy(usage)]


def energy(usage: RunFigures) -> str:
    if usage.energy_joules is None:
        return UNKNOWN
    watt_hours = usage.energy_joules / 3600
    value, unit = (watt_hours / 1000, "kWh") if watt_hours >= 1000 else (watt_hours, "Wh")
    digits = 2 if value < 10 else 1 if value < 100 else 0
    return f"{'~' * usage.energy_estimated}{value:.{digits}f} {unit}"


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


def _finding(finding: Finding) -> dict[str, object]:
    return {
        "kind": finding.kind,
        "title": finding.title,
        "gpus": [gpu.index for gpu in finding.gpus],
        "evidence": finding.evidence,
        "advice": finding.advice,
        "time": finding.time_ns and iso_time(finding.time_ns),
    }
