"""Lists the jobs of a period. Each job is merged from the parts that its hosts have stored."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpumon.accounting.averages import known_sum
from gpumon.accounting.prices import JOULES_PER_KWH, Prices
from gpumon.jobs.findings import uneven_hosts
from gpumon.jobs.identity import RUN
from gpumon.jobs.stored_verdict import verdict_codes
from gpumon.jobs.verdict import OUTCOMES, verdict_words
from gpumon.model.catalogue import EVENT, GPU_TAGS, JOB, POD_TAGS, TAGS
from gpumon.model.errors import UsageError
from gpumon.model.events import RUN_KINDS, EventKind
from gpumon.model.periods import DAY, HOUR, HOUR_SECONDS, SECOND, Period
from gpumon.model.points import Point, Tags
from gpumon.queries.agents import newest_agents, silence_ns
from gpumon.queries.selection import Selection, stored_tag, unix_group
from gpumon.storage.reader import Reader

RUNNING, ENDED, UNKNOWN = "running", "ended", "unknown"
_PROGRESS_NS = 45 * SECOND  # a daemon stores a point for each running job at least this often
_RECENT_NS = HOUR


class JobPart(NamedTuple):
    """What one daemon or one `gpumon run` has stored of a job on one host."""

    id: str
    kind: str
    state: str
    host: str
    start_ns: int
    end_ns: int
    gpus: str
    model: str | None
    processes: int
    array_id: str | None
    name: str | None
    account: str | None
    user: str | None
    command: str | None
    held_seconds: float | None
    idle_seconds: float | None
    joules: float | None
    utilization_percent: float | None
    peak_memory_bytes: int | None
    verdict_codes: tuple[str, ...]
    tags: Tags  # the user's own tags, and those of a pod
    run: Point | None  # the stored event, if a `gpumon run` stored this part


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
    gpu_hours: float | None
    idle_gpu_hours: float | None
    utilization_percent: float | None
    peak_memory_bytes: int | None
    energy_kwh: float | None
    cost: float | None
    exit_status: int | None
    verdict: str | None


SORTS: dict[str, Callable[[JobRow], float | None]] = {
    "start": lambda job: job.start_ns,
    "duration": lambda job: job.duration_seconds,
    "hours": lambda job: job.gpu_hours,
    "idle": lambda job: job.idle_gpu_hours,
    "use": lambda job: None if job.utilization_percent is None else -job.utilization_percent,
    "energy": lambda job: job.energy_kwh,
    "cost": lambda job: job.cost,
}


def list_jobs(
    reader: Reader, period: Period, now_ns: int, selection: Selection, prices: Prices, sort: str
) -> list[JobRow]:
    """Returns each job that ran at any time in the period, with the totals of its whole life."""
    is_selected = _filter(reader, selection)
    jobs = defaultdict(list)
    # This goes back far enough to see the end of each job that was recently stored as running.
    since_ns = max(0, min(period.start_ns, now_ns - _RECENT_NS))
    for part in read_parts(reader, Period(since_ns, now_ns + DAY), now_ns):
        ended_before = part.end_ns < period.start_ns and part.state != RUNNING
        if part.start_ns < period.end_ns and not ended_before:
            jobs[part.id, part.user].append(part)
    rows = []
    while jobs:
        if any(map(is_selected, parts := jobs.popitem()[1])):
            rows.append(job_row(parts, prices))
    value_of = SORTS[sort]
    return sorted(
        rows, key=lambda row: ((v := value_of(row)) is None, -(v or 0), -row.start_ns, row.id)
    )


def read_parts(reader: Reader, period: Period, now_ns: int) -> Iterator[JobPart]:
    """Yields the parts that ended in the period, and the parts that have not ended."""
    kinds = [kind.value for kind in (EventKind.JOB_END, *RUN_KINDS)]
    unended = {(part.host, part.id, part.user): part for part in _running(reader, period, now_ns)}
    starts, ends = {}, defaultdict[object, list[JobPart]](list)
    for store in reader.where({"kind": kinds}).with_own_history():
        for point in store.points(EVENT, _tag_names(store, EVENT), period):
            kind, run_id = point.tag("kind"), point.fields.get("run_id")
            part = _part(point, UNKNOWN if kind == EventKind.RUN_START else ENDED)
            if kind == EventKind.RUN_START:
                starts[run_id] = part
                continue
            starts.pop(run_id, None)
            key = (part.host, part.id, part.user)
            if not part.run and key in unended and unended[key].end_ns < part.end_ns + SECOND:
                del unended[key]
            _add_end(ends[(*key, run_id, part.gpus)], part)
    yield from (part for parts in ends.values() for part in parts)
    yield from (*unended.values(), *starts.values())


def _add_end(parts: list[JobPart], new: JobPart) -> None:
    """An outdated state file can make a daemon end a job again. The later end has all of it."""
    for index, part in enumerate(parts):
        if abs(part.start_ns - new.start_ns) <= SECOND:  # an event's time is up to 1 s late
            parts[index] = max(part, new, key=lambda each: each.held_seconds or 0)
            return
    parts.append(new)


def job_row(parts: Sequence[JobPart], prices: Prices) -> JobRow:
    """Merges the parts of one job. If a daemon and a run both saw it, the run's labels win."""
    runs = [part for part in parts if part.run]
    booked = [part for part in parts if not part.run]
    counted = counted_parts(parts)
    states = {part.state for part in booked or runs}
    if RUNNING in states and any(run.kind == RUN and run.state == ENDED for run in runs):
        states = {ENDED}
    start_ns, runs_first = min(part.start_ns for part in parts), [*runs, *booked]
    statuses = [run.run.fields["code"] for run in runs if run.run and run.state == ENDED]
    billed = [(part.held_seconds or 0, part.joules, part.model) for part in counted]
    return JobRow(
        id=_first(part.array_id for part in runs_first) or parts[0].id,
        kind=runs_first[-1].kind,
        state=next(state for state in (RUNNING, UNKNOWN, ENDED) if state in states),
        user=parts[0].user,
        name=_first(p.name for p in runs_first) or _first(p.command for p in runs_first),
        account=_first(part.account for part in runs_first),
        hosts=tuple(sorted({part.host for part in booked or runs})),
        gpus=len({(p.host, gpu) for p in booked or runs for gpu in p.gpus.split(",") if gpu}),
        start_ns=start_ns,
        duration_seconds=(max(part.end_ns for part in parts) - start_ns) / SECOND,
        gpu_hours=known_sum((part.held_seconds for part in counted), HOUR_SECONDS),
        idle_gpu_hours=known_sum((part.idle_seconds for part in counted), HOUR_SECONDS),
        utilization_percent=_mean_utilization(counted),
        peak_memory_bytes=max(filter(None, (p.peak_memory_bytes for p in parts)), default=None),
        energy_kwh=known_sum((part.joules for part in counted), JOULES_PER_KWH),
        cost=prices.cost(billed) if billed else None,
        exit_status=max(statuses, default=None),
        verdict=verdict_words(job_verdict_codes(parts)) or None,
    )


def job_verdict_codes(parts: Sequence[JobPart]) -> list[str]:
    """Returns the kinds of finding of all parts, or else one outcome. A run's verdict wins."""
    judged = [part for part in parts if part.run and part.verdict_codes] or parts
    codes = [code for part in judged for code in part.verdict_codes]
    uses = [
        (p.host, use) for p in counted_parts(parts) if (use := p.utilization_percent) is not None
    ]
    if uneven_hosts.is_uneven(uses):
        codes.append(uneven_hosts.KIND.name)
    findings = [code for code in dict.fromkeys(codes) if code not in OUTCOMES]
    return findings or [outcome for outcome in OUTCOMES if outcome in codes][:1]


def counted_parts(parts: Sequence[JobPart]) -> list[JobPart]:
    """Returns the parts whose amounts add up to the job's. A run counts only without a daemon."""
    booked = [part for part in parts if not part.run]
    return [part for part in booked or parts if part.held_seconds is not None]


def _mean_utilization(parts: Sequence[JobPart]) -> float | None:
    known = [part for part in parts if part.utilization_percent is not None]
    seconds = sum(part.held_seconds or 0 for part in known)
    area = sum((part.utilization_percent or 0) * (part.held_seconds or 0) for part in known)
    return area / seconds if seconds else None


def _running(reader: Reader, period: Period, now_ns: int) -> Iterator[JobPart]:
    """Yields the jobs that ran when each host last wrote. A job's newest point comes last."""
    tags = _tag_names(reader, JOB)
    agents = newest_agents(reader.without_texts(), Period(period.start_ns, now_ns + DAY))
    silent = [agent for agent in agents if agent.time_ns < now_ns - silence_ns(agent)]
    silence = max(map(silence_ns, [None, *agents]))
    since_ns = max(period.start_ns, now_ns - silence - _PROGRESS_NS)
    recent = reader.points(JOB, tags, Period(since_ns, now_ns + DAY))
    silent_hosts = {agent.tag("host") for agent in silent}
    yield from (_part(p, RUNNING) for p in recent if p.tag("host") not in silent_hosts)
    for agent in silent:
        last = Period(
            max(period.start_ns, agent.time_ns - silence_ns(agent)), agent.time_ns + SECOND
        )
        points = reader.where({"host": [agent.tag("host") or ""]}).points(JOB, tags, last)
        yield from (_part(point, UNKNOWN) for point in points)


def _tag_names(reader: Reader, measurement: str) -> list[str]:
    """Returns `host`, an event's `kind`, and the user's own tags."""
    own = (tag for tag in reader.tag_names(measurement) if tag not in GPU_TAGS)
    return list(dict.fromkeys(["host", *TAGS[measurement][-1:], *own]))


def _part(point: Point, state: str) -> JobPart:
    fields, tags = point.fields, dict(point.tags)
    host, kind = tags.pop("host", ""), tags.pop("kind", None)

    def text(name: str) -> str | None:
        return sys.intern(fields[name]) if name in fields else None

    return JobPart(
        fields.get("job_id") or fields.get("run_id", str(point.time_ns)),
        text("job_kind") or RUN,
        state,
        sys.intern(host),
        point.time_ns - round(fields.get("duration_seconds", 0) * SECOND),
        point.time_ns,
        text("job_gpus") or "",
        text("job_model"),
        fields.get("processes", 1),
        text("job_array_id"),
        text("job_name") or text("pod_name"),
        text("job_account"),
        text("user"),
        text("command"),
        fields.get("job_held_seconds"),
        fields.get("job_idle_seconds"),
        fields.get("run_energy_joules"),
        fields.get("run_utilization_percent"),
        fields.get("run_peak_memory_bytes"),
        verdict_codes(fields),
        (*tags.items(), *((name, fields[name]) for name in POD_TAGS if name in fields)),
        point if kind in RUN_KINDS else None,
    )


def _filter(reader: Reader, selection: Selection) -> Callable[[JobPart], bool]:
    """Returns a function that says whether a part is selected."""
    if any(not gpu.isdecimal() for gpu in selection.gpus):
        raise UsageError("--gpus: jobs are stored with their GPUs' indices. Give those.")
    own = {tag for each in reader.with_own_history() for tag in each.tag_names(EVENT)}
    wanted = {
        name if name in own else stored_tag(reader, name, f"--where {name}"): values
        for name, values in selection.tags.items()
    }

    def is_selected(part: JobPart) -> bool:
        gpus = part.gpus.split(",")
        known: dict[str | None, Collection[str | None]] = {
            **{name: [getattr(part, name)] for name in ("host", "user", "command", "model")},
            **{name: [part.id, part.array_id] for name in ("job_id", "pod", "container")},
            "job_name": [part.name],
            "job_account": [part.account],
            "gpu": gpus,
            **({None: [unix_group(part.user)]} if None in wanted else {}),
            **{tag: [value] for tag, value in part.tags},
        }
        return (
            all(not {*values}.isdisjoint(known.get(tag, ())) for tag, values in wanted.items())
            and (not selection.gpus or not {*selection.gpus}.isdisjoint(gpus))
            and (not selection.job or _is_named(part, selection.job))
        )

    return is_selected if wanted or selection.gpus or selection.job else lambda _: True


def _is_named(part: JobPart, name: str) -> bool:
    """Returns whether `name` is the job's ID, or the ID of the array that the job is a task of."""
    return name in (part.id, part.array_id, (part.array_id or "").partition("_")[0])


def _first(texts: Iterable[str | None]) -> str | None:
    return next(filter(None, texts), None)
