"""The values of the Jobs page and of a job's page, and the CSV file of the jobs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from flask import Response

from gpumon.jobs.summary import RunSummary
from gpumon.model.periods import HOUR, Period
from gpumon.queries.job_rows import JobRow
from gpumon.queries.jobs import SORTS, list_jobs, parse_verdicts
from gpumon.queries.selection import Selection
from gpumon.storage.reader import Reader
from gpumon.views import csv_tables
from gpumon.views.html import jobs as jobs_view
from gpumon.views.html import served_job
from gpumon.web import errors, parameters
from gpumon.web.downloads import csv_file
from gpumon.web.query_service import QueryService, Timed, has_project, too_many_rows

MAX_COMPARED = 20
# These are the list's own parameters. With `id`, the page has ticked a job.
LIST = (*parameters.FILTERS, "name", "account", "verdict", "sort")
PAGE = (*LIST, "rows", "id")


class Listing(NamedTuple):
    jobs: list[JobRow]  # the first MAX_ROWS
    total: int
    period: Period
    as_of_ns: int  # the time from which the period was counted


def listing(queries: QueryService) -> Listing:
    as_of_ns = parameters.now_ns()
    period, selection = parameters.period(as_of_ns), parameters.selection()
    sort, verdicts = parameters.choice("sort", SORTS), parameters.texts("verdict")
    names = [name.casefold() for name in parameters.texts("name")]

    def read(reader: Reader, now_ns: int) -> Listing:
        request = (selection, queries.files.prices(), sort, parse_verdicts(verdicts))
        projects = queries.files.projects(has_project(selection.tags))
        jobs, listed_period = list_jobs(reader, period, now_ns, *request, projects=projects)
        if names:
            jobs = [job for job in jobs if any(n in (job.name or "").casefold() for n in names)]
        return Listing(jobs[: parameters.MAX_ROWS], len(jobs), listed_period, as_of_ns)

    own = (tuple(parameters.texts(name)) for name in (*LIST, "as_of"))
    return queries.cached_read(("jobs", *own), read, period)[0]


def whole_listing(queries: QueryService) -> Listing:
    """Works like `listing`, for a file. That must have every job, each with its project."""
    queries.files.projects(is_needed=True)
    found = listing(queries)
    if found.total > len(found.jobs):
        raise too_many_rows(found.total, "jobs")
    return found


def jobs_values(queries: QueryService) -> Timed[dict[str, Any]]:
    rows, ticked = parameters.row_limit(), parameters.texts("id")
    jobs, total, period, as_of_ns = listing(queries)
    jobs = jobs[:rows]
    if not queries.files.knows_projects():
        jobs = [job._replace(project=None) for job in jobs]
    values = jobs_view.jobs_values(jobs, total, period, queries.files.prices(), ticked)
    values |= {"as_of_ns": as_of_ns, "most_compared": MAX_COMPARED}
    return values | {"file_problems": queries.files.problems()}, as_of_ns


def jobs_csv(queries: QueryService) -> Response:
    if not queries.shows_owners:
        raise errors.owners_hidden()
    parameters.reject_unknown(*PAGE, "zone", "as_of")
    found, currency = whole_listing(queries), queries.files.prices().currency
    lines = csv_tables.jobs_csv(found.jobs, found.period, currency)
    return csv_file("gpu-jobs", found.period, lines, currency)


def named_jobs(queries: QueryService, names: Sequence[str]) -> Timed[list[tuple[str, RunSummary]]]:
    """Returns each job with a text that opens it, and the time of the oldest answer.

    If a name means a job that is already there, it gives the next older job of that name.
    """
    if len(names) > MAX_COMPARED:
        raise errors.bad_request(f"The pages compare at most {MAX_COMPARED} jobs. Choose fewer.")
    found: list[tuple[str, RunSummary]] = []
    times = []
    for name in names:
        job, time_ns = queries.job(name)
        others = iter(job.others[:MAX_COMPARED] if name != job.run.id else ())
        while any(_is_same(job, each) for _, each in found) and (name := next(others, "")):
            job, time_ns = queries.job(name)
        found.append((name if name.startswith(f"{job.run.id}@") else job.run.id, job))
        times.append(time_ns)
    return found, min(times)


def job_values(queries: QueryService) -> Timed[dict[str, Any]]:
    if not (names := [*parameters.texts("id"), *parameters.texts("other")]):
        raise errors.bad_request(
            "No job is chosen. Give an ID or a name, or tick jobs in the list."
        )
    found, time_ns = named_jobs(queries, names)
    if not queries.files.knows_projects():
        found = [(name, job._replace(run=job.run._replace(project=None))) for name, job in found]
    if found[1:]:
        return served_job.comparison_values(found), time_ns
    ((reference, job),) = found
    return served_job.job_values(reference, job, _part_in_period(queries, job)), time_ns


def _is_same(job: RunSummary, other: RunSummary) -> bool:
    return (job.run.id, job.run.start_ns) == (other.run.id, other.run.start_ns)


def _part_in_period(queries: QueryService, job: RunSummary) -> tuple[JobRow, Period] | None:
    """Returns the job's row in the list, if the address has a period with only a part of it."""
    if not any(map(parameters.text, parameters.PERIOD)):
        return None
    asked, run = parameters.period(), job.run
    start_ns, end_ns = run.period
    is_inside = asked.start_ns <= start_ns and end_ns <= asked.end_ns
    if is_inside or asked.start_ns >= end_ns or asked.end_ns <= start_ns:
        return None
    # The rest of the period is not read. An end may move back by up to an hour.
    period = Period(max(asked.start_ns, start_ns - HOUR), min(asked.end_ns, end_ns + 2 * HOUR))

    def read(reader: Reader, now_ns: int) -> tuple[JobRow, Period] | None:
        request = (Selection(job=run.id), queries.files.prices(), "start")
        rows, moved = list_jobs(reader, period, now_ns, *request)
        row = next((r for r in rows if (r.id, r.start_ns) == (run.id, run.start_ns)), None)
        if not row or row.in_period == row.whole:
            return None
        return row, Period(max(moved.start_ns, start_ns), min(moved.end_ns, end_ns))

    return queries.cached_read(("job in period", run.id, run.start_ns), read, period)[0]
