"""Lists the jobs of a period."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from gpumon.accounting.amounts import Amounts
from gpumon.accounting.prices import Prices
from gpumon.accounting.projects import NO_PROJECTS, Projects
from gpumon.jobs.findings import kinds
from gpumon.jobs.identity import SCHEDULER
from gpumon.jobs.parts import FIRST, LAST
from gpumon.jobs.verdict import OUTCOMES
from gpumon.model.catalogue import EVENT
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, HOUR, SECOND, Period
from gpumon.model.points import printable
from gpumon.queries.alignment import aligned_to_rollups
from gpumon.queries.causes.failures import Failures
from gpumon.queries.job_events import released_parts, run_parts
from gpumon.queries.job_part import JobPart
from gpumon.queries.job_prices import prepare_pricing
from gpumon.queries.job_rows import ID_REUSE_NS, RUNNING, JobRow, into_jobs, job_row
from gpumon.queries.parts import find_jobs, parts_of_jobs, read_parts, whole_or_unknown
from gpumon.queries.projects import PROJECT, ProjectRule, job_tags
from gpumon.queries.selection import Selection, billed_group, stored_tag
from gpumon.storage.reader import Reader

SORTS: dict[str, Callable[[JobRow], float | None]] = {
    "start": lambda job: job.start_ns,
    "duration": lambda job: job.duration_seconds,
    "hours": lambda job: job.in_period.gpu_hours,
    "idle": lambda job: job.in_period.idle_gpu_hours,
    "use": lambda job: None if (use := job.in_period.utilization_percent) is None else -use,
    "energy": lambda job: job.in_period.energy_kwh,
    "cost": lambda job: job.in_period.cost,
}
_FAILED = "failed"
_NOW_SLACK_NS = 5 * SECOND  # a period that ends this little before the present ends now


class JobList(NamedTuple):
    jobs: list[JobRow]
    period: Period  # it is moved to whole minutes or hours where the store is rolled up


def list_jobs(
    reader: Reader,
    period: Period,
    now_ns: int,
    selection: Selection,
    prices: Prices,
    sort: str,
    verdicts: Collection[str] = (),
    projects: Projects = NO_PROJECTS,
) -> JobList:
    """Returns each job that ran at any time in the period, with all that it used and the part
    that it used in the period. With `verdicts`, a job must have one of these codes.

    A job's project is that of its first moment in the period. A filter takes any that it had then.
    """
    tags = dict(selection.tags)
    wanted_projects = tags.pop(PROJECT, None)
    with reader.snapshot() as store:
        period = aligned_to_rollups(store, period)
        of_events = store.begin(lambda: list(_event_parts(store, period, now_ns)))
        parts = [*_recorded_parts(store, period, now_ns), *of_events()]
        is_selected = _filter(store, selection._replace(tags=tags), parts)
        prices = prepare_pricing(store, parts, prices, period)
        failures = Failures().read(store, period) if _FAILED in verdicts else Failures()
    rule = ProjectRule(reader, period, projects)
    rows, jobs = [], into_jobs(parts)
    del parts, of_events  # each job's parts are freed as soon as it has its row
    for job, later in pairwise(chain(jobs, [None])):  # the jobs of one ID come in a row
        if job and any(map(is_selected, job)):
            row = job_row(job, prices, now_ns)
            own = rule.all_of(job_tags(job), _time_in(period, row))
            if wanted_projects is not None and not any(each in wanted_projects for each in own):
                continue
            is_id_reused = later is not None and later[0].id == job[0].id
            row = row._replace(is_id_reused=is_id_reused, project=own[0])
            is_wanted = not verdicts or _has_verdict(row, verdicts) or any(map(failures.of, job))
            if is_wanted and _ran_in(period, job, row):
                rows.append(row)
    value_of = SORTS[sort]
    rows.sort(key=lambda row: ((v := value_of(row)) is None, -(v or 0), -row.start_ns, row.id))
    return JobList(rows, period)


def parse_verdicts(texts: Sequence[str]) -> set[str]:
    """Returns the codes that `--verdict` names."""
    codes = {word.strip().lower().replace("-", "_") for text in texts for word in text.split(",")}
    if unknown := sorted(codes - {*kinds(), *OUTCOMES}):
        raise UsageError(
            f"--verdict: there is no kind {printable(unknown[0])!r}. Give one of:"
            f" {', '.join(sorted([*kinds(), *OUTCOMES]))}."
        )
    return codes


def _has_verdict(job: JobRow, codes: Collection[str]) -> bool:
    # The outcome `failed` is only for a failure with no finding, but users mean every failure.
    is_failure = _FAILED in codes and bool(job.exit_status)
    return is_failure or any(code in codes for code in job.verdict_codes)


def _time_in(period: Period, job: JobRow) -> Period:
    end_ns = job.start_ns + round(job.duration_seconds * SECOND)
    return Period(max(period.start_ns, job.start_ns), min(period.end_ns, end_ns))


def _ran_in(period: Period, parts: Sequence[JobPart], row: JobRow) -> bool:
    return any(
        not part.is_end_mark
        and part.start_ns < period.end_ns
        and (part.end_ns >= period.start_ns or (row.state == RUNNING and not part.ending))
        for part in parts
    )


def _recorded_parts(reader: Reader, period: Period, now_ns: int) -> Iterator[JobPart]:
    for store in reader.with_own_history():
        parts = _whole_jobs(store, period, now_ns)
        # A daemon of the user's own has booked the same time as the service.
        yield from (part for part in parts if store is reader or not part.is_of_daemon)


def _whole_jobs(reader: Reader, period: Period, now_ns: int) -> Collection[JobPart]:
    """Returns the period's parts, and the parts that the same jobs have before and after it."""
    parts = {(part.host, part.number): part for part in read_parts(reader, period)}
    if not parts:
        return []
    life = Period(max(0, min(map(_earliest_ns, parts.values()))), now_ns + DAY)
    ids = {part.id for part in parts.values()}
    found = [
        (key, job_id)
        for outside in (Period(life.start_ns, period.start_ns), Period(period.end_ns, life.end_ns))
        if outside.seconds > 0
        for key, job_id in find_jobs(reader, outside, FIRST, LAST)
        if job_id in ids and not (key in parts and outside.end_ns == period.start_ns)
    ]
    if period.end_ns < now_ns - _NOW_SLACK_NS:
        found += [((p.host, p.number or 0), p.id) for p in parts.values() if not p.ending]
    for part in parts_of_jobs(reader, found, life):
        inside = parts.get(key := (part.host, part.number))
        part.in_period = inside.in_period if inside else _nothing_of(part.amounts)
        if part.is_carried_over:
            part.in_period = whole_or_unknown(part, period)
        parts[key] = part
    return parts.values()


def _nothing_of(amounts: Amounts) -> Amounts:
    return amounts.minus(amounts)


def _earliest_ns(part: JobPart) -> int:
    """Returns a time before which the part's job has no part."""
    may_be_requeued = part.kind == SCHEDULER and part.restarts != 0
    began_ns = min(part.start_ns, part.launched_ns or part.start_ns)
    return began_ns - (ID_REUSE_NS if may_be_requeued else HOUR)


def _event_parts(reader: Reader, period: Period, now_ns: int) -> Iterator[JobPart]:
    # This goes back far enough to see the end of each job that was recently stored as running.
    since = Period(max(0, min(period.start_ns, now_ns - HOUR)), now_ns + DAY)
    for part in (*run_parts(reader, since), *released_parts(reader, since, now_ns)):
        part.in_period = whole_or_unknown(part, period)
        yield part


def _filter(
    reader: Reader, selection: Selection, parts: Sequence[JobPart]
) -> Callable[[JobPart], bool]:
    """Returns a function that says whether a part is selected."""
    if not (selection.tags or selection.gpus or selection.job):
        return lambda _: True
    if any(not gpu.isdecimal() for gpu in selection.gpus):
        raise UsageError("--gpus: jobs are stored with their GPUs' indices. Give those.")
    own = {tag for each in reader.with_own_history() for tag in each.tag_names(EVENT)}
    own |= {name for part in parts for name, _ in part.run_tags}
    wanted = {
        name if name in own else stored_tag(reader, name, f"--where {name}"): values
        for name, values in selection.tags.items()
    }

    def is_selected(part: JobPart) -> bool:
        gpus, ids = part.gpus.split(","), [part.id, part.array_id]
        known: dict[str | None, Collection[str | None]] = {
            **{tag: [value] for tag, value in (*part.tags, *part.run_tags, *part.owner)},
            **{name: [*ids, part.label(name)] for name in ("job_id", "pod", "container")},
            "job_name": [part.run_name, part.label("job_name"), part.label("pod_name")],
            "command": [part.label("command"), part.label("job_command")],
            "host": [part.host],
            "model": [part.model],
            "gpu": gpus,
            **({None: [billed_group(dict(part.owner))]} if None in wanted else {}),
        }
        return (
            all(not {*values}.isdisjoint(known.get(tag, ())) for tag, values in wanted.items())
            and (not selection.gpus or not {*selection.gpus}.isdisjoint(gpus))
            and (not selection.job or is_named(part, selection.job))
        )

    return is_selected


def is_named(part: JobPart, name: str) -> bool:
    """Returns whether `name` is the job's ID, or the ID of the array that the job is a task of."""
    return name in (part.id, part.array_id, (part.array_id or "").partition("_")[0], part.run_id)
