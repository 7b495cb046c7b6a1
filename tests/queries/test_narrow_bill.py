"""A bill's table in a narrow terminal."""

import pytest
from rich.console import Console

from gpumon.views.terminal.usage_table import UsageTableView
from gpumon.views.usage_cells import UsageCells, UsageRow

HEADER = ["Week", "Project", "User", "GPU-hours", "Idle h", "Use", "Peak GiB", "kWh", "Cost"]
NUMBERS = ["13,392.0", "864.0", "73%", "68.4", "3,601.7", "18,490.11 EUR"]


@pytest.mark.parametrize(("width", "left_out"), [(120, []), (80, ["Week", "Peak GiB"])])
def test_no_name_is_cut_while_a_reading_can_make_room(width, left_out):
    names = (["imaging", "proteins"], ["(unattributed)", ""])
    rows = [UsageRow(["2026-12-01*", *each, *NUMBERS], 1, True) for each in names]
    cells = UsageCells(HEADER, 3, [rows], ["Total", "", "", *NUMBERS], [], True)
    with (console := Console(width=width)).capture() as capture:
        console.print(UsageTableView(cells))
    assert [title for title in HEADER if title not in capture.get()] == left_out
    assert all(cell in capture.get() for cell in ("2026-12-01*", "(unattributed)", NUMBERS[-1]))
