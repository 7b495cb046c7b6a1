"""Puts parts together into jobs, and adds each job's parts up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpumon.accounting.allocations import NO_PROCESS
from gpumon.accounting.amounts import job_total
from gpumon.accounting.prices import JOULES_PER_KWH, Prices
from gpumon.jobs.findings import uneven_hosts
from gpumon.jobs.identity import RUN, SCHEDULER
from gpumon.jobs.parts import PartEnding
from gpumon.jobs.verdict import OUTCOMES, verdict_words
from gpumon.model.periods import DAY, HOUR_SECONDS, MINUTE, SECOND, url_time
from gpumon.queries.agents import SILENT_SECONDS
from gpumon.queries.job_events import add_once
from gpumon.queries.job_part import JobPart

RUNNING, ENDED, UNKNOWN = "running", "ended", "unknown"
ID_REUSE_NS = 30 * DAY  # after this long, a scheduler has given the ID to another job


class JobFigures(NamedTuple):
    gpu_hours: float | None = None
    idle_gpu_hours: float | None = None
    utilization_percent: float | None = None
    energy_kwh: float | None = None
    cost: float | None = None


class JobRow(NamedTuple):
    """One job in the list, with the totals of all its parts."""

    id: str
    kind: str
    state: str
    user: str | None
    name: str | None
    account: str | None
    hosts: tuple[str, ...]
    gpus: int
    start_ns: int
    duration_seconds: float
    whole: JobFigures
    in_period: JobFigures
    peak_memory_bytes: int | None
    exit_status: int | None
    verdict_codes: tuple[str, ...]
    is_id_reused: bool = False  # a later job has the same ID
    project: str | None = None  # only `list_jobs` gives it

    @property
    def reference(self) -> str:
        """What `gpumon job` takes to open this job."""
        return dated_id(self.id, self.start_ns) if self.is_id_reused else self.id

    @property
    def verdict(self) -> str | None:
        return verdict_words(self.verdict_codes) or None


def dated_id(job_id: str, start_ns: int) -> str:
    return f"{job_id}@{url_time(start_ns)}"


def into_jobs(parts: Iterable[JobPart]) -> Iterator[list[JobPart]]:
    """Yields the parts of each job. The jobs that have one ID come in a row, the oldest first."""
    by_id = defaultdict(list)
    for part in parts:
        by_id[part.id].append(part)
    del parts  # otherwise this generator keeps every part until its end
    _join_ownerless_runs(by_id)
    while by_id:
        if len(same_id := by_id.popitem()[1]) == 1:
            yield same_id
            continue
        jobs: list[list[JobPart]] = []
        for part in sorted(_without_repeats(same_id), key=lambda part: part.start_ns):
            if job := next((job for job in reversed(jobs) if _belongs_to(job, part)), None):
                job.append(part)
            else:
                jobs.append([part])
        yield from jobs


def _join_ownerless_runs(by_id: dict[str, list[JobPart]]) -> None:
    """A run with --no_owners stores no user and no scheduler's ID, but a daemon beside it does."""
    ownerless = {
        job_id
        for job_id, parts in by_id.items()
        if any(p.kind == RUN and not p.is_of_daemon and not p.label("user") for p in parts)
    }
    watched = (p for parts in by_id.values() for p in parts if p.is_of_daemon and p.run_id)
    seen = {run_id: p for p in watched for run_id in str(p.run_id).split(",")} if ownerless else {}
    for run_id in ownerless & seen.keys():
        if seen[run_id].id != run_id:  # the scheduler's job has all its time
            del by_id[run_id]
        elif user := seen[run_id].label("user"):
            for part in by_id[run_id]:
                if not part.label("user"):
                    part.owner += (("user", user),)


def job_row(parts: Sequence[JobPart], prices: Prices, now_ns: int) -> JobRow:
    if len(parts) == 1 and parts[0].ending == PartEnding.LEFT and parts[0].slot.isdecimal():
        return _row_of_one_part(parts[0], prices)
    return merged_row(parts, prices, now_ns)


def _row_of_one_part(part: JobPart, prices: Prices) -> JobRow:
    """Most jobs have ended, and are one part of a daemon. This is three times as fast for them."""
    get, whole = dict(part.owner).get, figures([part], prices)
    name = part.run_name or get("job_name") or get("pod_name")
    return JobRow(
        part.array_id or part.id,
        part.kind,
        ENDED,
        get("user"),
        name or get("job_command") or get("command"),
        get("job_account"),
        (part.host,),
        1,
        part.start_ns,
        (part.end_ns - part.start_ns) / SECOND,
        whole,
        whole if part.in_period is part.amounts else figures([part], prices, in_period=True),
        part.amounts.peak_bytes or None,
        None,
        part.verdict_codes,
    )


def merged_row(parts: Sequence[JobPart], prices: Prices, now_ns: int) -> JobRow:
    """Merges the parts of one job. If a daemon and a run both saw it, the run's labels win."""
    runs, counted = [part for part in parts if part.run], counted_parts(parts)
    seen = [part for part in parts if part.is_of_daemon and part.gpus] or parts
    runs_first = [*runs, *sorted(seen, key=lambda part: -(part.amounts.peak_bytes or 0))]
    statuses = [run.run.fields["code"] for run in runs if run.run and run.ending == PartEnding.LEFT]
    start_ns, end_ns = job_span(parts)
    whole = figures(counted, prices)
    is_inside = all(part.in_period is part.amounts for part in counted)
    return JobRow(
        id=_first(part.array_id for part in runs_first) or parts[0].id,
        kind=runs_first[-1].kind,
        state=_state(parts, now_ns),
        user=parts[0].label("user"),
        name=_name(runs_first),
        account=_first(part.label("job_account") for part in runs_first),
        hosts=tuple(sorted({part.host for part in seen})),
        gpus=len({(part.host, gpu) for part in seen for gpu in part.gpus.split(",") if gpu}),
        start_ns=start_ns,
        duration_seconds=(end_ns - start_ns) / SECOND,
        whole=whole,
        in_period=whole if is_inside else figures(counted, prices, in_period=True),
        peak_memory_bytes=max(part.amounts.peak_bytes or 0 for part in parts) or None,
        exit_status=max(statuses, default=None),
        verdict_codes=job_verdict_codes(parts),
    )


def figures(parts: Sequence[JobPart], prices: Prices, in_period: bool = False) -> JobFigures:
    """Adds up and prices the amounts of the parts. All is unknown if one part's amounts are."""
    amounts = [part.in_period if in_period else part.amounts for part in parts]
    known = [each for each in amounts if each]
    if not known or len(known) < len(amounts):
        return JobFigures()
    total = known[0] if len(known) == 1 else job_total(known)
    uses = (part.use_in_period if in_period else part.whole_use for part in parts)
    return JobFigures(
        (total.seconds or 0) / HOUR_SECONDS,
        None if total.idle is None else max(0, total.idle) / HOUR_SECONDS,
        total.utilization_percent,
        None if total.joules is None else total.joules / JOULES_PER_KWH,
        prices.cost_over(uses),
    )


def counted_parts(parts: Sequence[JobPart]) -> list[JobPart]:
    """Returns the parts whose amounts add up to the job's. A run counts only without a daemon."""
    parts = [part for part in parts if part.amounts.seconds is not None]
    if booked := [part for part in parts if part.is_of_daemon]:
        return booked
    recorded_runs = {part.run_id for part in parts if not part.run}
    return [part for part in parts if not part.run or part.run_id not in recorded_runs]


def job_span(parts: Sequence[JobPart]) -> tuple[int, int]:
    """Returns the job's start and end. A run has timed its own command exactly.

    A job with no record keeps the times that its release showed.
    """
    has_record = any(part.number is not None for part in parts)
    timed = (
        [p for p in parts if has_record and p.run and p.kind == RUN and p.ending == PartEnding.LEFT]
        # Before a part was continued, the clock may have been another.
        or [p for p in parts if not p.is_end_mark and p.ending != PartEnding.CONTINUED]
        or parts
    )
    return min(part.start_ns for part in timed), max(part.end_ns for part in timed)


def job_command(parts: Iterable[JobPart]) -> str | None:
    return _first(part.label("job_command") or part.label("command") for part in _working(parts))


def job_verdict_codes(parts: Sequence[JobPart]) -> tuple[str, ...]:
    """Returns the kinds of finding of all parts, or else one outcome. A run's verdict wins."""
    if len(parts) == 1:
        return parts[0].verdict_codes
    judged = [part for part in parts if part.run and part.verdict_codes] or _final_parts(parts)
    codes = [code for part in judged for code in part.verdict_codes]
    by_host = defaultdict(list)
    for part in counted_parts(parts):
        by_host[part.host].append(part.amounts)
    uses = ((host, job_total(amounts).utilization_percent) for host, amounts in by_host.items())
    if uneven_hosts.is_uneven([(host, use) for host, use in uses if use is not None]):
        codes.append(uneven_hosts.KIND.name)
    if {"nothing_found", "not_judged"} <= set(codes):
        codes.append("partly_judged")
    findings = tuple(code for code in dict.fromkeys(codes) if code not in OUTCOMES)
    return findings or tuple(outcome for outcome in OUTCOMES if outcome in codes)[:1]


def _state(parts: Sequence[JobPart], now_ns: int) -> str:
    if any(part.run and part.kind == RUN and part.ending == PartEnding.LEFT for part in parts):
        return ENDED
    watched = [p for p in parts if p.is_of_daemon] or [p for p in parts if not p.run] or parts
    if not (unended := [p for p in _final_parts(watched) if p.ending != PartEnding.LEFT]):
        return ENDED
    for part in unended:
        if not part.run and now_ns - part.end_ns < max(SILENT_SECONDS, 3 * part.interval) * SECOND:
            return RUNNING
    return UNKNOWN


def _final_parts(parts: Sequence[JobPart]) -> list[JobPart]:
    """Leaves out each part whose recorder stopped, if a later part tells how the job went on."""
    ends: defaultdict[tuple[str, str], int] = defaultdict(int)
    for part in parts:
        for gpu in part.gpus.split(","):  # a part that only marks the end has the GPU ""
            ends[part.host, gpu] = max(ends[part.host, gpu], part.end_ns)
    return [
        part
        for part in parts
        if part.ending == PartEnding.LEFT
        or (
            part.ending != PartEnding.CONTINUED
            and all(ends[part.host, gpu] <= part.end_ns for gpu in ("", *part.gpus.split(",")))
        )
    ]


def _without_repeats(parts: Sequence[JobPart]) -> list[JobPart]:
    """At an upgrade, a running job's total is stored as a part. It must not count twice."""
    totals: list[JobPart] = []
    if carried := [part for part in parts if part.is_carried_over]:
        released = [part for part in parts if part.number is None and not part.run]
        for part in (*carried, *released):
            add_once(totals, part)
        parts = [part for part in parts if not any(part is each for each in (*carried, *released))]
    return [*parts, *totals]


def _belongs_to(job: Sequence[JobPart], part: JobPart) -> bool:
    """Tells whether a part with the job's ID is of this job, or of a later job."""
    if part.label("user") != job[0].label("user"):
        return False
    if part.kind != SCHEDULER or part.restarts:
        return True
    end_ns = max(each.end_ns for each in job)
    launches = [each.launched_ns for each in job if each.launched_ns]
    if part.launched_ns and any(abs(each - part.launched_ns) <= SECOND for each in launches):
        return True
    if part.restarts == 0 and part.launched_ns:  # the scheduler says that this is its first start
        firsts = [each.launched_ns for each in job if each.restarts == 0 and each.launched_ns]
        return not firsts and part.launched_ns < end_ns + MINUTE
    for name in ("job_name", "job_account"):
        known = {each.label(name) for each in job} - {None}
        if known and part.label(name) not in (None, *known):
            return False
    return part.start_ns - end_ns < ID_REUSE_NS


def _name(parts: Sequence[JobPart]) -> str | None:
    names = (part.label("job_name") or part.label("pod_name") for part in parts)
    return _first(part.run_name for part in parts) or _first(names) or job_command(parts)


def _working(parts: Iterable[JobPart]) -> list[JobPart]:
    """Puts the parts last in which a GPU was only allocated. Their command is a placeholder."""
    return sorted(parts, key=lambda part: part.label("command") == NO_PROCESS)


def _first(texts: Iterable[str | None]) -> str | None:
    return next(filter(None, texts), None)
