"""The cells and sentences about a report's causes, which the terminal and the pages share."""

import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from gpumon.model.causes import Cause
from gpumon.model.formats import amount, share
from gpumon.queries.causes.worst_jobs import WastefulJob
from gpumon.queries.report import Report


class CauseRow(NamedTuple):
    cause: Cause
    percent: float  # of the GPU-hours
    numbers: list[str]


class Advice(NamedTuple):
    """The worst jobs of one kind of waste that get the same advice."""

    jobs: list[WastefulJob]
    text: str


def cause_header(report: Report) -> list[str]:
    return ["Cause", "GPU-hours", "Share", "kWh", *(["Cost"] if report.prices.are_set else [])]


def cause_rows(report: Report) -> Iterator[CauseRow]:
    """Yields the causes that have time."""
    total = report.usage.total
    for cause, usage in report.causes.totals.items():
        if usage.gpu_hours:
            percent = 100 * usage.gpu_hours / total.gpu_hours
            numbers = [amount(usage.gpu_hours, total.gpu_hours), share(percent)]
            numbers.append(amount(usage.energy_kwh, total.energy_kwh))
            if report.prices.are_set:
                numbers.append(report.prices.money(usage.cost, total.cost))
            yield CauseRow(cause, percent, numbers)


def worst_jobs(report: Report, most: int | None = None) -> Iterator[tuple[Cause, list[Advice]]]:
    """Yields each kind of waste that has jobs, the largest first."""
    causes = report.causes
    for cause in causes.largest_wastes(len(Cause)):
        if jobs := causes.worst_jobs[cause][:most]:
            groups = groupby(jobs, lambda job: job.advice)
            yield cause, [Advice(list(own), text) for text, own in groups]


def job_command(report: Report, job: WastefulJob) -> str:
    option = "--demo " if report.series.endswith("_demo") else ""
    return f"gpumon job {option}{shlex.quote(job.reference)}"


def waste_text(report: Report, job: WastefulJob) -> str:
    """Says whose job it is, and what this waste came to."""
    owner = " of ".join(filter(None, (job.name, job.user)))
    cost = "" if job.cost is None else f", {report.prices.money(job.cost)}"
    return f"{owner}: {amount(job.gpu_hours)} GPU-hours{cost}"
