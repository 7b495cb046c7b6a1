"""Adds the links to a job's page and to a comparison, which only `gpumon serve` can offer."""

from collections.abc import Sequence
from typing import Any

from gpumon.jobs.summary import RunSummary
from gpumon.model.formats import amount
from gpumon.model.periods import DAY, Period
from gpumon.queries.job import others_note
from gpumon.queries.job_rows import JobRow
from gpumon.views.html import run
from gpumon.views.html.links import Address, Link, host_address, job_address
from gpumon.views.period_text import period_text

NEARBY_NS = 14 * DAY  # the link to the jobs of the same name covers this before and after a job
MAX_LINKED_OTHERS = 5


def job_values(
    reference: str, summary: RunSummary, in_period: tuple[JobRow, Period] | None
) -> dict[str, Any]:
    job, (start_ns, end_ns) = run.run_values(_without_command(summary)), summary.run.period
    same_name = Address("jobs").but(name=job["title"][:100], user=summary.run.user, id=reference)
    hosts = summary.run.host.split(",")
    return {
        "title": job["title"],
        "subtitle": job["subtitle"],
        "job": job,
        "references": [reference],
        "hosts": [Link(name, host_address(name).during(summary.run.period)) for name in hosts],
        "same_name": same_name.during(Period(max(0, start_ns - NEARBY_NS), end_ns + NEARBY_NS)),
        "other_count": len(summary.others),
        "others": [Link(each, job_address(each)) for each in summary.others[:MAX_LINKED_OTHERS]],
        "in_period": in_period and _in_period_text(summary, *in_period),
        "is_final": not summary.run.is_running,
    }


def comparison_values(jobs: Sequence[tuple[str, RunSummary]]) -> dict[str, Any]:
    """Takes each job with the text that opens it."""
    oldest_first = sorted(jobs, key=lambda each: each[1].run.start_ns)
    values = run.comparison_values([_without_command(job) for _, job in oldest_first])
    return values | {"references": [reference for reference, _ in oldest_first]}


def _without_command(summary: RunSummary) -> RunSummary:
    """Leaves out the note that gives a command for the other jobs of the same name."""
    if not summary.others:
        return summary
    notes = [note for note in summary.verdict.notes if note != others_note(summary.others)]
    return summary._replace(verdict=summary.verdict._replace(notes=notes))


def _in_period_text(summary: RunSummary, row: JobRow, period: Period) -> str:
    own = row.in_period
    known = [
        f"{amount(value, value or own.gpu_hours)} {unit}"
        for value, unit in (
            (own.gpu_hours, "GPU-hours"),
            (own.idle_gpu_hours, "idle GPU-hours"),
            (own.energy_kwh, "kWh"),
        )
        if value is not None
    ]
    known += [] if own.cost is None else [summary.prices.money(own.cost)]
    return (
        f"Only a part of this job is in the period that you chose: {period_text(period)}."
        f" Its amounts in that part: {', '.join(known) or 'not known'}."
        " The figures below are those of the whole job."
    )
