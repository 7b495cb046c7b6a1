"""The CSV files that the pages offer."""

from collections.abc import Iterable

from flask import Response

from gpumon.model.periods import Period, TimeForm, local_time
from gpumon.views.csv_tables import marked_for_excel


def csv_file(subject: str, period: Period, lines: Iterable[str], currency: str | None) -> Response:
    """The file is named after the period's first and last local day."""
    days = dict.fromkeys(local_time(t, TimeForm.DATE) for t in (period.start_ns, period.end_ns - 1))
    headers = {"Content-Disposition": f"attachment; filename={subject}-{'-to-'.join(days)}.csv"}
    return Response(marked_for_excel(lines, currency), 200, headers, "text/csv")
