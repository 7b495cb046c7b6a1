"""Makes the values that the template of the Jobs page needs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpumon.accounting.prices import Prices
from gpumon.jobs.findings import kinds
from gpumon.jobs.verdict import OUTCOMES, verdict_words
from gpumon.model.formats import amount, counted
from gpumon.model.periods import Period
from gpumon.queries.job_rows import JobRow
from gpumon.views.html.links import Address, job_address
from gpumon.views.job_wording import NUMBER_COLUMNS, job_cells, period_note
from gpumon.views.period_text import period_text

MAX_NAME_LENGTH = 60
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


class Row(NamedTuple):
    job: JobRow
    address: Address
    cells: dict[str, str]  # by the column's name
    details: dict[str, str | None]  # a quieter second line of a cell


def jobs_values(
    jobs: Sequence[JobRow], count: int, period: Period, prices: Prices, ticked: Sequence[str]
) -> dict[str, Any]:
    """`jobs` are the jobs to show, and `count` is the number of all jobs in the period."""
    header, *rows = job_cells(jobs, prices)
    shown = {job.reference for job in jobs}
    return {
        "title": counted(count, "job"),
        "subtitle": period_text(period),
        "period": period,
        "count": count,
        "period_note": period_note(jobs),
        "columns": [(name, name in NUMBER_COLUMNS, _SORTS.get(name)) for name in header],
        "rows": [_row(job, header, cells) for job, cells in zip(jobs, rows, strict=True)],
        "ticked": ticked,
        "ticked_elsewhere": [each for each in dict.fromkeys(ticked) if each not in shown],
    }


def verdict_choices() -> list[tuple[str, str]]:
    """Returns each code with its words, in the order of the words."""
    words = {code: verdict_words([code]) for code in (*kinds(), *OUTCOMES)} | {"failed": "failed"}
    return sorted(words.items(), key=lambda choice: choice[1].lower())


def _row(job: JobRow, header: Sequence[str], texts: Sequence[str]) -> Row:
    cells, whole = dict(zip(header, texts, strict=True)), job.whole.gpu_hours
    if len(name := cells["Name"]) > MAX_NAME_LENGTH:  # the names of a sweep differ at their end
        cells["Name"] = f"{name[: MAX_NAME_LENGTH // 2]}…{name[-MAX_NAME_LENGTH // 2 :]}"
    is_cut = whole is not None and whole != job.in_period.gpu_hours
    details = {"User": job.project, "GPU h": f"of {amount(whole)}" if is_cut else None}
    return Row(job, job_address(job.reference), cells, details)
