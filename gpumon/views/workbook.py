"""A table as an .xlsx workbook. Unlike CSV, it means the same in every spreadsheet's language."""

import io
from collections.abc import Iterable, Mapping, Sequence

import xlsxwriter

from gpumon.model.errors import UsageError

MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
MAX_ROWS = 2**20 - 1  # a sheet's limit, without the header
MIN_WIDTH, MAX_WIDTH = 10, 40


def workbook(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    """Text stays text, even if it looks like a number, a date or a formula."""
    content, widths = io.BytesIO(), [max(MIN_WIDTH, len(name)) for name in columns]
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        forms = {
            float: book.add_format({"num_format": "#,##0.00"}),
            int: book.add_format({"num_format": "0"}),
        }
        for index, name in enumerate(columns):
            sheet.write_string(0, index, name, bold)
        for number, row in enumerate(rows, 1):
            if number > MAX_ROWS:
                raise UsageError(f"A sheet has at most {MAX_ROWS:,} rows. Ask for fewer, or --csv.")
            for index, value in enumerate(map(row.get, columns)):
                if isinstance(value, int | float):
                    sheet.write_number(number, index, value, forms.get(type(value)))
                elif value is not None:
                    sheet.write_string(number, index, str(value))
                    widths[index] = max(widths[index], len(str(value)))
        for index, width in enumerate(widths):
            sheet.set_column(index, index, min(MAX_WIDTH, width + 2))
        sheet.freeze_panes(1, 0)
    return content.getvalue()
