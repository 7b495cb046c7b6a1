"""The CSV outputs. A released column keeps its name and its place, so new columns go last."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpumon.logs.summary import LogSummary
from gpumon.model.catalogue import CATALOGUE
from gpumon.model.currencies import as_code
from gpumon.model.periods import Period, iso_time
from gpumon.outputs import csv_file
from gpumon.outputs.csv_file import spreadsheet_safe
from gpumon.queries.export import Export
from gpumon.queries.job_rows import JobRow
from gpumon.queries.report import Report
from gpumon.views.json_shapes import FORMAT_VERSION
from gpumon.views.json_shapes.jobs import job_shape
from gpumon.views.json_shapes.log import gpu_identity_shape, statistics_shape
from gpumon.views.json_shapes.report import PERIOD_KEYS, name_keys, row_shapes

# These follow `kind` and the columns that name a row.
_REPORT_COLUMNS = (
    *("gpu_hours", "idle_gpu_hours", "utilization_percent", "peak_memory_bytes"),
    *("energy_kwh", "cost", "series", "since", "until", "format_version"),
    *("co2_kg", "unheld_gpu_hours", "unheld_energy_kwh", "points_missing"),
    *("currency", "invoice_cents"),
)
_JOB_COLUMNS = (
    *("id", "kind", "state", "user", "name", "account", "hosts", "gpus", "started"),
    *("duration_seconds", "gpu_hours", "idle_gpu_hours", "utilization_percent"),
    *("peak_memory_bytes", "energy_kwh", "cost", "exit_status", "verdict", "verdict_codes"),
    *(f"in_period_{name}" for name in ("gpu_hours", "idle_gpu_hours", "energy_kwh", "cost")),
    *("since", "until", "format_version", "project", "currency"),
)
_LOG_COLUMNS = ("host", "gpu", "id", "model", "reading", "samples", "min", "mean", "max")


def report_csv(report: Report) -> Iterator[str]:
    return csv_lines(*report_table(report))


def report_table(report: Report) -> tuple[list[str], Iterator[Mapping[str, object]]]:
    """Returns the columns, and the rows without a total, so that each column can be summed."""
    common = {
        "series": report.series,
        "since": iso_time(report.period.start_ns),
        "until": iso_time(report.period.end_ns),
        "format_version": FORMAT_VERSION,
        "points_missing": int(report.lacks_points),
        "currency": report.prices.currency and as_code(report.prices.currency),
    }
    columns = ["kind", *(PERIOD_KEYS if report.every else ()), *name_keys(report), *_REPORT_COLUMNS]
    if columns.count("currency") > 1:  # a user's tag of that name keeps its column
        del common["currency"], columns[-2]
    return columns, (row | common for row in row_shapes(report))


def marked_for_excel(lines: Iterable[str], currency: str | None) -> str:
    """Excel needs a byte order mark to read UTF-8. It confuses programs, so only bills get it."""
    text = "".join(lines)
    return f"\ufeff{text}" if currency and not text.isascii() else text


def jobs_csv(jobs: Iterable[JobRow], period: Period, currency: str | None = None) -> Iterator[str]:
    common = {
        "currency": currency and as_code(currency),
        "since": iso_time(period.start_ns),
        "until": iso_time(period.end_ns),
    }

    def row(job: JobRow) -> Mapping[str, object]:
        shape = job_shape(job)
        shape |= {name: ",".join(shape[name]) for name in ("hosts", "verdict_codes")}
        shape |= {f"in_period_{name}": value for name, value in shape["in_period"].items()}
        return shape | common | {"format_version": FORMAT_VERSION}

    return csv_lines(_JOB_COLUMNS, map(row, jobs))


def export_csv(export: Export) -> Iterator[str]:
    """Returns raw points in the format of the --csv log, whose columns are the stored schema."""
    fields = (name for name in CATALOGUE[export.measurement] if name not in export.tags)
    version = {"format_version": csv_file.FORMAT_VERSION}
    rows = (
        {"time": iso_time(point.time_ns), **point.fields, **dict(point.tags), **version}
        for point in export.points
    )
    return csv_lines(["time", *export.tags, *fields, *version], rows)


def log_csv(summary: LogSummary) -> str:
    rows = (
        {**gpu_identity_shape(gpu), "reading": name, **statistics_shape(values)}
        for gpu in summary.gpus
        for name, values in gpu.readings.items()
    )
    return "".join(csv_lines(_LOG_COLUMNS, rows))


class _EchoFile:
    """Makes a csv writer return each line instead of writing it."""

    def write(self, line: str) -> str:
        return line


def csv_lines(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    writer = csv.writer(_EchoFile(), lineterminator="\n")
    yield writer.writerow(map(spreadsheet_safe, columns))
    for row in rows:
        yield writer.writerow([spreadsheet_safe(row.get(column)) for column in columns])
