"""A report as JSON and as CSV."""

import csv
import io
import json
from typing import Any

from gpumon.model.periods import iso_time
from gpumon.outputs.csv_file import spreadsheet_safe
from gpumon.queries.events import FaultRecord, RunRecord
from gpumon.queries.report import Report
from gpumon.queries.usage import KEYS, Usage

FORMAT_VERSION = 1
_RUN_FIELDS = {
    "exit_status": "code",
    "duration_seconds": "duration_seconds",
    "energy_joules": "run_energy_joules",
    "utilization_percent": "run_utilization_percent",
    "peak_memory_bytes": "run_peak_memory_bytes",
    "findings": "findings",
    "verdict": "verdict",
}


def report_json(report: Report, is_simulated: bool) -> str:
    document = {
        "version": FORMAT_VERSION,
        "series": report.series,
        "simulated": is_simulated,
        "since": iso_time(report.period.start_ns),
        "until": iso_time(report.period.end_ns),
        "by": report.usage.by,
        "prices": report.prices._asdict(),
        "rows": _rows(report),
        "total": report.usage.total._asdict(),
        "coverage": report.coverage._asdict(),
        "hosts": [
            {"host": host, "gpus": gpus, "coverage_percent": percent}
            | {"double_counted": host in report.double_counted_hosts}
            for host, (gpus, percent) in report.hosts.items()
        ],
        "faults": [_fault(fault) for fault in report.faults],
        "runs": [_run(run) for run in report.runs],
        "notes": report.notes,
    }
    return json.dumps(document, indent=2) + "\n"


def report_csv(report: Report) -> str:
    """It has no row for the total, so that its columns can be summed."""
    since, until = map(iso_time, report.period)
    shared = {"series": report.series, "since": since, "until": until}
    shared["format_version"] = str(FORMAT_VERSION)
    text = io.StringIO()
    columns = ["kind", *KEYS[report.usage.by], *Usage._fields, *shared]
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for row in _rows(report):
        writer.writerow({name: spreadsheet_safe(cell) for name, cell in (row | shared).items()})
    return text.getvalue()


def _rows(report: Report) -> list[dict[str, Any]]:
    table, names = report.usage, KEYS[report.usage.by]
    no_one = (None,) * len(names)
    rows = [
        *(("held", key, usage) for key, usage in table.held.items()),
        ("unheld", no_one, table.unheld),
        ("unattributed", no_one, table.unattributed),
    ]
    return [
        {"kind": kind, **dict(zip(names, key, strict=True)), **usage._asdict()}
        for kind, key, usage in rows
        if usage
    ]


def _fault(fault: FaultRecord) -> dict[str, Any]:
    described = fault._asdict()
    times_ns = described.pop("times_ns")
    first, last = iso_time(times_ns[0]), iso_time(times_ns[-1])
    return described | {"count": len(times_ns), "first": first, "last": last}


def _run(run: RunRecord) -> dict[str, Any]:
    fields = run.end.fields if run.end else {}
    return {
        "host": run.host,
        "run_id": run.run_id,
        "message": run.message,
        "start": iso_time(run.start_ns),
        "end": iso_time(run.end.time_ns) if run.end else None,
        **{name: fields.get(stored) for name, stored in _RUN_FIELDS.items()},
    }
