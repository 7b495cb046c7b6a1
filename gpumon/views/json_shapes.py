"""Every JSON output. A released key keeps its name and meaning."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from gpumon.jobs.findings import Finding
from gpumon.jobs.summary import RunSummary
from gpumon.logs.summary import GpuSummary, LogSummary
from gpumon.model.catalogue import GPU_TAGS, OWNER_TAGS
from gpumon.model.periods import Period, iso_time
from gpumon.model.points import Point
from gpumon.model.states import word
from gpumon.queries.board import SHEET_NAMES, BoardReport
from gpumon.queries.events import FaultRecord, RunRecord
from gpumon.queries.fleet import (
    FULL_FIELDS,
    HOLDER_FIELDS,
    HOST_FIELDS,
    INSTANCE_FIELDS,
    TICK_FIELDS,
    GpuNow,
    HostNow,
)
from gpumon.queries.health import overall_health
from gpumon.queries.jobs import JobRow
from gpumon.queries.report import Report

FORMAT_VERSION = 1
Shape = dict[str, Any]

_RUN_FIELDS = {
    "exit_status": "code",
    "duration_seconds": "duration_seconds",
    "energy_joules": "run_energy_joules",
    "utilization_percent": "run_utilization_percent",
    "peak_memory_bytes": "run_peak_memory_bytes",
    "findings": "findings",
    "verdict": "verdict",
}


def as_json(shape: Shape) -> str:
    return "".join(json_text(shape))


def json_text(shape: Shape) -> Iterator[str]:
    """A value that is an iterator becomes a list, an item at a time and on a line of its own."""
    for number, (key, value) in enumerate(shape.items()):
        yield f"{',' if number else '{'}\n  {json.dumps(key)}: "
        if isinstance(value, Iterator):
            yield "["
            for count, item in enumerate(value):
                yield f"{',' if count else ''}\n    {json.dumps(item, allow_nan=False)}"
            yield "\n  ]"
        else:
            yield json.dumps(value, indent=2, allow_nan=False).replace("\n", "\n  ")
    yield "\n}\n"


def report_shape(report: Report, is_simulated: bool) -> Shape:
    return {
        "version": FORMAT_VERSION,
        "series": report.series,
        "simulated": is_simulated,
        "since": iso_time(report.period.start_ns),
        "until": iso_time(report.period.end_ns),
        "by": report.usage.grouping.by,
        "filters": str(report.selection),
        "prices": report.prices._asdict(),
        "rows": usage_rows(report),
        "held": report.usage.all_held._asdict(),
        "total": report.usage.total._asdict(),
        "coverage": report.coverage._asdict(),
        "hosts": [
            {"host": host, "gpus": gpus, "coverage_percent": percent}
            | {"double_counted": host in report.double_counted_hosts}
            for host, (gpus, percent) in report.hosts.items()
        ],
        "faults": [_fault(fault) for fault in report.faults],
        "health_changes": [_health_change(change) for change in report.health_changes],
        "boards": [board._asdict() for board in report.boards],
        "runs": [_run(run) for run in report.runs],
        "notes": report.notes,
    }


def usage_rows(report: Report) -> Iterator[Shape]:
    table, names = report.usage, report.usage.grouping.names
    no_one = (None,) * len(names)
    rest = [("unheld", no_one, table.unheld), ("unattributed", no_one, table.unattributed)]
    for kind, key, usage in chain((("held", *item) for item in table.held.items()), rest):
        if usage:
            yield {"kind": kind, **dict(zip(names, key, strict=True)), **usage._asdict()}


def _fault(fault: FaultRecord) -> Shape:
    described = fault._asdict()
    times_ns = described.pop("times_ns")
    first, last = iso_time(times_ns[0]), iso_time(times_ns[-1])
    return described | {"count": len(times_ns), "first": first, "last": last}


def _run(run: RunRecord) -> Shape:
    fields = run.end.fields if run.end else {}
    return {
        "host": run.host,
        "run_id": run.run_id,
        "message": run.message,
        "start": iso_time(run.start_ns),
        "end": iso_time(run.end.time_ns) if run.end else None,
        **{name: fields.get(stored) for name, stored in _RUN_FIELDS.items()},
    }


def top_shape(hosts: Sequence[HostNow], now_ns: int, is_simulated: bool) -> Shape:
    listed = [
        {
            "host": host.name,
            "silent": host.is_silent,
            "last_seen": iso_time(host.seen_ns),
            **{name: host.fields.get(name) for name in HOST_FIELDS},
            "gpus": [_gpu_data(gpu) for gpu in host.gpus],
            "notes": list(host.notes),
        }
        for host in hosts
    ]
    head = {"version": FORMAT_VERSION, "time": iso_time(now_ns), "simulated": is_simulated}
    return head | {"hosts": listed}


def _gpu_data(gpu: GpuNow) -> Shape:
    holders = [
        {name: holder.tag(name) for name in OWNER_TAGS}
        | {name: holder.fields.get(name) for name in HOLDER_FIELDS}
        for holder in gpu.holders
    ]
    return {
        **{name: gpu.tags.get(name) for name in GPU_TAGS},
        "state": word(gpu.state),
        **{name: gpu.fields.get(name) for name in (*TICK_FIELDS, *FULL_FIELDS)},
        "holders": holders,
        "mig_instances": [
            {"mig_instance": each.tag("mig_instance"), "state": word(gpu.state_of(each))}
            | {name: each.fields.get(name) for name in INSTANCE_FIELDS}
            for each in gpu.instances
        ],
    }


def run_shape(summary: RunSummary) -> Shape:
    run, verdict = summary.run, summary.verdict
    gpus = [
        {
            "host": trace.gpu.id.host or run.host,
            "gpu": trace.gpu.index,
            "uuid": trace.gpu.uuid,
            "model": trace.gpu.model,
            "mig_instance": trace.mig_instance,
        }
        | {"attributed": trace.is_attributed, **usage._asdict()}
        for trace, usage in summary.gpus
    ]
    return {
        "version": FORMAT_VERSION,
        "run_id": run.id,
        "command": run.command,
        **{name: getattr(run, name) for name in ("name", "user", "account")},
        "tags": dict(run.tags),
        "running": run.is_running,
        "host": run.host,
        "started": iso_time(run.start_ns),
        "duration_seconds": run.duration_seconds,
        "exit_status": run.exit_status,
        "signal": run.signal,
        "gpus": gpus,
        "total": summary.total._asdict(),
        "outcome": verdict.outcome,
        "verdict": verdict.short,
        "findings": [_finding(finding, run.host) for finding in verdict.findings],
        "next_time": list(verdict.next_time),
        "notes": verdict.notes,
    }


def comparison_shape(first: RunSummary, second: RunSummary) -> Shape:
    return {"version": FORMAT_VERSION, "jobs": [run_shape(first), run_shape(second)]}


def jobs_shape(jobs: Sequence[JobRow], period: Period, is_simulated: bool) -> Shape:
    def shape(job: JobRow) -> Shape:
        described = job._asdict()
        described["started"] = iso_time(described.pop("start_ns"))
        return described

    since, until = map(iso_time, period)
    head = {"version": FORMAT_VERSION, "simulated": is_simulated, "since": since, "until": until}
    return head | {"jobs": map(shape, jobs)}


def _finding(finding: Finding, host: str) -> Shape:
    return {
        "kind": finding.kind,
        "title": finding.title,
        "gpus": [gpu.index for gpu in finding.gpus],
        "hosts": [gpu.id.host or host for gpu in finding.gpus],
        "evidence": finding.evidence,
        "advice": finding.advice,
        "time": finding.time_ns and iso_time(finding.time_ns),
    }


def log_shape(summary: LogSummary) -> Shape:
    return {
        "version": FORMAT_VERSION,
        "path": summary.path,
        "kind": summary.kind,
        "gpus": [
            {
                **logged_gpu_shape(gpu),
                "samples": gpu.samples,
                "samples_down": gpu.samples_down,
                "start": gpu.start and gpu.start.isoformat(),
                "end": gpu.end and gpu.end.isoformat(),
                "readings": {name: values._asdict() for name, values in gpu.readings.items()},
            }
            for gpu in summary.gpus
        ],
        "warnings": summary.warnings,
    }


def logged_gpu_shape(summary: GpuSummary) -> Shape:
    gpu = summary.gpu
    return {"host": gpu.host, "gpu": gpu.number, "id": gpu.id, "model": gpu.model}


def health_shape(host: HostNow, now_ns: int) -> Shape:
    health = overall_health(host)
    return {
        "version": FORMAT_VERSION,
        "time": iso_time(now_ns),
        "host": host.name,
        "status": "unknown" if health is None else word(health),
        **{name: host.fields.get(name) for name in HOST_FIELDS},
        "gpus": [_gpu_health(gpu) for gpu in host.gpus],
        "notes": list(host.notes),
    }


def board_shape(sheet: BoardReport, now_ns: int) -> Shape:
    gpu = sheet.gpu
    return {
        "version": FORMAT_VERSION,
        "time": iso_time(now_ns),
        "host": sheet.host,
        "status": "unknown" if sheet.health is None else word(sheet.health),
        "last_seen": iso_time(sheet.seen_ns),
        **_gpu_health(gpu),
        **{name: gpu.fields.get(name) for name in SHEET_NAMES},
        "counters": [counter._asdict() for counter in sheet.counters],
        "faults": sheet.faults and [_fault(fault) for fault in sheet.faults],
        "health_changes": [_health_change(change) for change in sheet.health_changes],
        "notes": sheet.notes,
    }


def _gpu_health(gpu: GpuNow) -> Shape:
    return {
        **{name: gpu.tags.get(name) for name in GPU_TAGS},
        **{name: gpu.fields.get(name) for name in ("up", "health", "health_reason")},
    }


def _health_change(change: Point) -> Shape:
    return {
        "time": iso_time(change.time_ns),
        **{name: change.tag(name) for name in ("host", "gpu", "uuid")},
        "health": change.fields.get("code"),
        "message": change.fields.get("message"),
    }
