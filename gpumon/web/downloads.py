"""The files that the pages offer."""

from collections.abc import Iterable, Mapping, Sequence

from flask import Response

from gpumon.model.periods import Period, TimeForm, local_time
from gpumon.views.csv_tables import marked_for_excel


def csv_file(subject: str, period: Period, lines: Iterable[str], currency: str | None) -> Response:
    return Response(
        marked_for_excel(lines, currency), 200, _named(subject, period, "csv"), "text/csv"
    )


def workbook_file(
    subject: str, period: Period, columns: Sequence[str], rows: Iterable[Mapping[str, object]]
) -> Response:
    from gpumon.views.workbook import MEDIA_TYPE, workbook

    return Response(workbook(columns, rows), 200, _named(subject, period, "xlsx"), MEDIA_TYPE)


def _named(subject: str, period: Period, suffix: str) -> dict[str, str]:
    """A file is named after the period's first and last local day."""
    days = dict.fromkeys(local_time(t, TimeForm.DATE) for t in (period.start_ns, period.end_ns - 1))
    return {"Content-Disposition": f"attachment; filename={subject}-{'-to-'.join(days)}.{suffix}"}
