"""A report and a log's summary as CSV, with the names of their JSON forms."""

import csv
import io

from gpumon.logs.summary import LogSummary
from gpumon.model.periods import iso_time
from gpumon.outputs.csv_file import spreadsheet_safe
from gpumon.queries.report import Report
from gpumon.queries.usage import KEYS, Usage
from gpumon.views.json_shapes import FORMAT_VERSION, logged_gpu_shape, usage_rows

_LOG_COLUMNS = ("host", "gpu", "id", "model", "reading", "samples", "min", "mean", "max")


def report_csv(report: Report) -> str:
    """It has no row for the total, so that its columns can be summed."""
    since, until = map(iso_time, report.period)
    shared = {"series": report.series, "since": since, "until": until}
    shared["format_version"] = str(FORMAT_VERSION)
    text = io.StringIO()
    columns = ["kind", *KEYS[report.usage.by], *Usage._fields, *shared]
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for row in usage_rows(report):
        writer.writerow({name: spreadsheet_safe(cell) for name, cell in (row | shared).items()})
    return text.getvalue()


def log_csv(summary: LogSummary) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_LOG_COLUMNS)
    for gpu in summary.gpus:
        identity = [spreadsheet_safe(value) for value in logged_gpu_shape(gpu).values()]
        writer.writerows([*identity, name, *values] for name, values in gpu.readings.items())
    return text.getvalue()
