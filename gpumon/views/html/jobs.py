"""Makes the values that the template of the Jobs page needs."""

from collections.abc import Sequence
from typing import Any

from gpumon.accounting.prices import Prices
from gpumon.model.formats import counted
from gpumon.model.periods import Period
from gpumon.queries.job_rows import JobRow
from gpumon.views.html.links import job_address
from gpumon.views.job_wording import NUMBER_COLUMNS, job_cells, period_note
from gpumon.views.period_text import period_text

# The key of `--sort` for each column that can be sorted.
_SORTS = {
    "Start": "start",
    "Time": "duration",
    "GPU h": "hours",
    "Use": "use",
    "Idle h": "idle",
    "kWh": "energy",
    "Cost": "cost",
}


def jobs_values(
    jobs: Sequence[JobRow], count: int, period: Period, prices: Prices
) -> dict[str, Any]:
    """`jobs` are the jobs to show, and `count` is the number of all jobs in the period."""
    header, *rows = job_cells(jobs, prices)
    return {
        "title": counted(count, "job"),
        "subtitle": period_text(period),
        "period": period,
        "count": count,
        "period_note": period_note(jobs),
        "columns": [(name, name in NUMBER_COLUMNS, _SORTS.get(name)) for name in header],
        "rows": [
            (job, job_address(job.reference), row) for job, row in zip(jobs, rows, strict=True)
        ],
    }
