"""A report and a log's summary as CSV, with the names of their JSON forms."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpumon.logs.summary import LogSummary
from gpumon.model.catalogue import CATALOGUE
from gpumon.model.periods import iso_time
from gpumon.outputs import csv_file
from gpumon.outputs.csv_file import spreadsheet_safe
from gpumon.queries.export import Export
from gpumon.queries.report import Report
from gpumon.queries.usage import Usage
from gpumon.views.json_shapes import FORMAT_VERSION, logged_gpu_shape, usage_rows

_FIRST_FIGURES = 6  # later ones go last, so that no released column moves
_LOG_COLUMNS = ("host", "gpu", "id", "model", "reading", "samples", "min", "mean", "max")


class _Lines:
    """Makes a csv writer return each line."""

    def write(self, line: str) -> str:
        return line


def _csv_lines(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    writer = csv.writer(_Lines(), lineterminator="\n")
    yield writer.writerow(map(spreadsheet_safe, columns))
    for row in rows:
        yield writer.writerow([spreadsheet_safe(row.get(column)) for column in columns])


def report_csv(report: Report) -> Iterator[str]:
    """It has no row for the total, so that its columns can be summed."""
    since, until = map(iso_time, report.period)
    shared = {"series": report.series, "since": since, "until": until}
    shared["format_version"] = str(FORMAT_VERSION)
    first, later = Usage._fields[:_FIRST_FIGURES], Usage._fields[_FIRST_FIGURES:]
    columns = ["kind", *report.usage.grouping.names, *first, *shared, *later]
    return _csv_lines(columns, (row | shared for row in usage_rows(report)))


def export_csv(export: Export) -> Iterator[str]:
    """As the log that --csv writes."""
    fields = (name for name in CATALOGUE[export.measurement] if name not in export.tags)
    version = {"format_version": csv_file.FORMAT_VERSION}
    rows = (
        {"time": iso_time(point.time_ns), **point.fields, **dict(point.tags), **version}
        for point in export.points
    )
    return _csv_lines(["time", *export.tags, *fields, *version], rows)


def log_csv(summary: LogSummary) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_LOG_COLUMNS)
    for gpu in summary.gpus:
        identity = [spreadsheet_safe(value) for value in logged_gpu_shape(gpu).values()]
        writer.writerows([*identity, name, *values] for name, values in gpu.readings.items())
    return text.getvalue()
