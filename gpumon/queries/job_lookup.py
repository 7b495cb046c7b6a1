"""Finds the job that a user means by an ID, a name or the word `last`."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpumon.config.periods import parse_period
from gpumon.jobs.identity import short_pod
from gpumon.jobs.parts import FIRST, LAST
from gpumon.model.catalogue import CATALOGUE, EVENT, JOB, JOB_PART
from gpumon.model.errors import Failure
from gpumon.model.job_ids import short_job_id
from gpumon.model.periods import DAY, HOUR, SECOND, Period
from gpumon.model.points import printable
from gpumon.queries.job_events import released_parts, run_parts
from gpumon.queries.job_part import JobPart
from gpumon.queries.job_rows import dated_id, into_jobs, job_span
from gpumon.queries.parts import find_jobs, parts_of_jobs
from gpumon.sources.system import user_name
from gpumon.storage.reader import Reader

NEWEST = "last"
_CONTAINER_OR_POD_ID = re.compile(r"[0-9a-f]{64}|[0-9a-f-]{36}")
_DATED_ID = re.compile(r"(.+)@(\d{4}-.+)")
_NAME_FIELDS = ("job_run_name", "job_name", "pod_name", "job_command", "command")
_SEARCHED_NS = (HOUR, DAY, 30 * DAY)  # a name is looked for in ever longer periods


class NoSuchJob(Failure):
    pass


class FoundJob(NamedTuple):
    parts: list[JobPart]
    others: list[str]  # the references of the other jobs with the same ID or name, the newest first


def find_job(reader: Reader, name: str, now_ns: int) -> FoundJob:
    """Returns the newest job with this ID or, if there is none, with this name.

    ID@TIME is the job with this ID that started nearest to that time. Among the jobs of a name,
    and for `last`, the caller's own jobs come first.
    """
    job_id = short_pod(name) if _CONTAINER_OR_POD_ID.fullmatch(name) else short_job_id(name)
    all_time = Period(0, now_ns + DAY)
    if name == NEWEST:
        found = _newest(reader, now_ns)
    elif jobs := _with_id(reader, job_id, now_ns):
        job, *others = sorted(jobs, key=lambda job: -job_span(job)[1])
        return FoundJob(job, [dated_id(job_id, job_span(other)[0]) for other in others])
    elif (dated := _DATED_ID.fullmatch(name)) and (jobs := _with_id(reader, dated[1], now_ns)):
        start_ns = parse_period(dated[2], None, now_ns + DAY).start_ns
        return FoundJob(min(jobs, key=lambda job: _distance_ns(job, start_ns)), [])
    else:
        found = (
            _matches(reader, ["job_array_id", "run_id"], job_id, all_time, now_ns)
            or _matches(reader, _NAME_FIELDS[:3], name, all_time, now_ns)
            or _matches(reader, _NAME_FIELDS[3:], name, all_time, now_ns)
        )
    if not found:
        what = "job" if name == NEWEST else f"job or log {printable(name)!r}"
        raise NoSuchJob(f"There is no {what} in {reader.place}. gpumon jobs lists the IDs.")
    newest = max(found, key=lambda each: (each.user == user_name(os.getuid()), each.start_ns))
    jobs = _with_id(reader, newest.id, now_ns)
    # A run with --no_owners has no user, unless a daemon has also seen it.
    jobs = [job for job in jobs if job[0].label("user") == newest.user] or jobs
    job = min(jobs, key=lambda job: _distance_ns(job, newest.start_ns))
    other_ids = (each.id for each in sorted(found, key=lambda each: -each.start_ns))
    other_ids = (each for each in dict.fromkeys(other_ids) if each != newest.id)
    return FoundJob(job, [] if name == NEWEST else list(other_ids))


def _distance_ns(job: Sequence[JobPart], start_ns: int) -> int:
    return min(abs(part.start_ns - start_ns) for part in job)


def _with_id(reader: Reader, job_id: str, now_ns: int) -> list[list[JobPart]]:
    view, all_time = reader.having("job_id", job_id), Period(0, now_ns + DAY)
    parts = [*run_parts(view, all_time), *released_parts(view, all_time, now_ns)]
    for store in view.with_own_history():
        found = parts_of_jobs(store, find_jobs(store, all_time, FIRST, LAST), all_time)
        parts += (part for part in found if store is view or not part.is_of_daemon)
    if not parts:  # release 0.1 stored a run with no job ID
        runs = run_parts(reader.having("run_id", job_id), all_time)
        parts = [run for run in runs if run.id == job_id]
    return list(into_jobs(parts))


class _Match(NamedTuple):
    id: str
    user: str | None
    start_ns: int


def _newest(reader: Reader, now_ns: int) -> list[_Match]:
    """Returns the caller's newest jobs or, if the last 30 days have none, anyone's."""
    periods = [Period(now_ns - length, now_ns + DAY) for length in _SEARCHED_NS]
    own = reader.having("user", user_name(os.getuid()))
    searches = [*((own, each) for each in periods), *((reader, each) for each in periods)]
    searches.append((reader, Period(0, now_ns + DAY)))
    return next(filter(None, (_jobs_in(*search, now_ns) for search in searches)), [])


def _matches(
    reader: Reader, fields: Sequence[str], text: str, period: Period, now_ns: int
) -> list[_Match]:
    return [job for field in fields for job in _jobs_in(reader.having(field, text), period, now_ns)]


def _jobs_in(view: Reader, period: Period, now_ns: int) -> list[_Match]:
    """Returns the jobs that have a snapshot or an event with the view's texts."""
    parts: list[JobPart] = []
    if view.texts.keys() <= CATALOGUE[EVENT].keys():
        parts += run_parts(view, period)
    if view.texts.keys() <= CATALOGUE[JOB].keys():
        parts += released_parts(view, period, now_ns)
    found = [_Match(part.id, part.label("user"), part.start_ns) for part in parts]
    # In a long period with no text to look for, the other snapshots would be too many.
    is_long = not view.texts and period.end_ns - period.start_ns > 2 * DAY
    view = view.where({"part_snapshot": [FIRST]}) if is_long else view
    for store in view.with_own_history() if view.keeps_events else ():
        fields = ["job_id", "user", "duration_seconds"]
        for _, _, row, time_ns in store.rows(JOB_PART, [], fields, period):
            if len(row) == len(fields):
                start_ns = time_ns - round(row["duration_seconds"] * SECOND)
                found.append(_Match(row["job_id"], row["user"], start_ns))
    return found
