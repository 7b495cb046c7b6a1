"""Reads one job from a store, and judges it by the points that its hosts have stored."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from gpumon.accounting.holders import HIDDEN
from gpumon.accounting.prices import Prices
from gpumon.jobs.identity import CONTAINER, POD, RUN, SCHEDULER, is_in_step, short_pod
from gpumon.jobs.stored_verdict import parse_verdict
from gpumon.jobs.summary import Run, RunSummary, summarise
from gpumon.jobs.trace import Trace
from gpumon.jobs.verdict import Verdict, verdict_words
from gpumon.jobs.work import PARTS
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.errors import Failure
from gpumon.model.events import FAULT_KINDS, SAME_FAULT_NS, EventKind
from gpumon.model.formats import duration, percent
from gpumon.model.gpus import gpu_id
from gpumon.model.job_ids import short_job_id
from gpumon.model.periods import DAY, SECOND, Period
from gpumon.model.points import Point, printable
from gpumon.queries.deduplication import drops_points_before
from gpumon.queries.job_amounts import apply_ledger, with_listed_totals
from gpumon.queries.job_samples import own_period, read_samples, step_of
from gpumon.queries.jobs import (
    ENDED,
    RUNNING,
    JobPart,
    JobRow,
    job_row,
    job_verdict_codes,
    read_parts,
)
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.sources.processes.commands import is_launcher
from gpumon.storage.reader import Reader

MAX_FAULTS = 1000
NO_READINGS = "No readings of its GPUs are stored."
_THINNED = "The store drops points, so the running job has no figures for each GPU."
ID_REUSE_NS = 30 * DAY  # after this long, a scheduler may have given the ID to another job
RUN_SLACK_SECONDS = 30  # a job may be this much longer than its run and still be only that run
_CONTAINER_OR_POD_ID = re.compile(r"[0-9a-f]{64}|[0-9a-f-]{36}")


class NoSuchJob(Failure):
    pass


def read_job(reader: Reader, name: str, now_ns: int, prices: Prices) -> RunSummary:
    """`name` is any ID of the job. Raises NoSuchJob."""
    parts = _find(reader, name, now_ns)
    row = job_row(parts, prices)
    end_ns = now_ns if row.state == RUNNING else max(part.end_ns for part in parts)
    period = Period(row.start_ns, end_ns + 1)
    step_ns = step_of(reader, parts, period)
    trace = _trace(parts, read_samples(reader, parts, period, step_ns), period, step_ns)
    trace.add_events(_faults(reader, parts, period))
    summary = summarise(_run(parts, row, period), trace, None if trace.has_readings else (), prices)
    lack: str | None
    hosts = reader.where({"host": row.hosts})
    if row.state == RUNNING and drops_points_before(hosts, now_ns):
        total = with_listed_totals(summary.total, row)
        summary, lack = summary._replace(gpus=[], total=total), _THINNED
    elif summary.gpus:
        lack = _lack_of_readings(reader, period, own_period(reader, parts, period, step_ns))
    else:
        summary, lack = summary._replace(total=with_listed_totals(summary.total, row)), NO_READINGS
    if lack and row.utilization_percent is not None:
        lack += f" Its use was {percent(row.utilization_percent)}."
    # A run saw more than it stored: every second, and the whole process tree. So its verdict wins.
    run_end = _end_of_only_run(parts, row, period)
    if run_end and (verdict := parse_verdict(run_end.fields.get("run_verdict", ""))):
        summary = _with_peak(summary, run_end.fields.get("run_peak_memory_bytes"))
        if lack and summary.gpus:
            verdict.notes.append(lack)
    elif lack:
        verdict = _not_judged(summary.verdict, job_verdict_codes(parts), lack)
    else:
        verdict = summary.verdict
        verdict.notes.extend(_limit_notes(reader, period, step_ns, row))
    return summary._replace(verdict=verdict)


def _run(parts: Sequence[JobPart], row: JobRow, period: Period) -> Run:
    command = next((part.command for part in parts if part.command), "a job")
    signals = (part.run.fields.get("run_signal", 0) for part in parts if part.run)
    return Run(
        *(row.id, command, ",".join(row.hosts), row.start_ns, period.seconds, row.exit_status),
        signal=max(signals, default=0) or None,
        name=row.name if row.name != command else None,
        user=row.user,
        account=row.account,
        tags=tuple(dict(tag for part in parts for tag in part.tags).items()),
        is_running=row.state == RUNNING,
        is_in_step=is_in_step(row.kind, command, max(part.processes for part in parts)),
    )


def _end_of_only_run(parts: Sequence[JobPart], row: JobRow, period: Period) -> Point | None:
    """Returns the `run_end` event if the whole job was a single `gpumon run`."""
    ends = [part.run for part in parts if part.run and part.state == ENDED]
    if len(ends) != 1 or len(row.hosts) != 1:
        return None
    run_seconds = ends[0].fields.get("duration_seconds", 0)
    return ends[0] if period.seconds < run_seconds + RUN_SLACK_SECONDS else None


def _with_peak(summary: RunSummary, peak: int | None) -> RunSummary:
    """Uses a run's own peak memory, which is more exact but does not say on which GPU it was."""
    if peak is None or len(summary.gpus) != 1:
        return summary
    total = summary.total._replace(peak_memory_bytes=peak)
    return summary._replace(gpus=[(summary.gpus[0][0], total)], total=total)


def _lack_of_readings(reader: Reader, period: Period, own: Period) -> str | None:
    """Returns why the readings are not enough to judge the job, or None if they are enough."""
    seconds = reader.bucket_ns(period.start_ns) / SECOND
    if own.seconds < PARTS * seconds:
        return f"It fills too few of the roll-ups, which are means over {duration(seconds)}."
    return None if own.seconds else "It was too brief for any reading to be surely its own."


def _not_judged(verdict: Verdict, stored_codes: Sequence[str], why: str) -> Verdict:
    """Keeps the findings that need no readings, such as faults, and quotes the stored verdict."""
    outcome = "not_judged"
    if list(stored_codes) == ["too_short"]:
        outcome = "too_short"
    elif stored_codes:
        why += f" When it ended, the verdict was: {verdict_words(stored_codes)}."
    return Verdict("findings" if verdict.findings else outcome, verdict.findings, [why])


def _find(reader: Reader, name: str, now_ns: int) -> list[JobPart]:
    """Returns the parts of the newest job with this ID."""
    job_id = short_pod(name) if _CONTAINER_OR_POD_ID.fullmatch(name) else short_job_id(name)
    for field in ("job_id", "job_array_id", "run_id"):
        if parts := list(read_parts(reader.having(field, job_id), Period(0, now_ns + DAY), now_ns)):
            newest = max(parts, key=lambda part: part.end_ns)
            since_ns = newest.start_ns - ID_REUSE_NS
            return [part for part in parts if part.user == newest.user and part.end_ns > since_ns]
    raise NoSuchJob(
        f"There is no job or log {printable(name)!r} in {reader.place}. gpumon jobs lists the IDs."
    )


def _trace(
    parts: Sequence[JobPart], samples: dict[int, list[Point]], period: Period, step_ns: int
) -> Trace:
    trace, is_own = Trace(parts[0].user or "", step_ns / SECOND), partial(_owns, parts[0])
    for time_ns, points in samples.items():
        points = [point for point in points if point.measurement != GPU or "up" in point.fields]
        elapsed = (min(time_ns + step_ns, period.end_ns) - period.start_ns) / SECOND
        trace.add_stored(elapsed, points, is_own)
    stored = [point for points in samples.values() for point in points]
    entries = [point for point in stored if point.measurement == PROCESS and is_own(point)]
    apply_ledger(trace.gpus(), parts, entries)
    metered = {gpu_id(entry.tags) for entry in entries if "energy_delta_joules" in entry.fields}
    estimated = {gpu_id(point.tags) for point in stored if point.fields.get("energy_estimated")}
    for gpu in trace.gpus():
        if gpu.gpu.id in metered:
            gpu.is_energy_estimated = gpu.gpu.id in estimated
    return trace


def _owns(job: JobPart, holder: Point) -> bool:
    """Returns whether a stored holder belongs to the job, as far as its tags can tell."""
    tags = dict(holder.tags)
    ids = {SCHEDULER: tags.get("job_id"), CONTAINER: tags.get("container")}
    ids[POD] = short_pod(tags.get("pod", ""))
    if job.kind in ids:
        return ids[job.kind] == job.id
    if tags.get("user") != (job.user or dict(HIDDEN)["user"]) or tags.get("job_id"):
        return False
    command = job.command or ""
    return job.kind == RUN or is_launcher(command) or tags.get("command") == command


def _faults(reader: Reader, parts: Sequence[JobPart], period: Period) -> Iterator[Point]:
    hosts = {part.host for part in parts}
    kinds = [kind for kind in FAULT_KINDS if kind is not EventKind.DRIVER_DOWN]
    # The fault that ends a job comes after the last sample that shows the job.
    longer = period._replace(end_ns=period.end_ns + round(FULL_INTERVAL * SECOND))
    counted_ns: dict[object, int] = {}
    for fault in reader.where({"host": hosts}).events(longer, MAX_FAULTS, kinds):
        key = (fault.tags, fault.fields.get("code"))
        # The daemon and a run each store the same fault, and it must count once.
        if fault.time_ns - counted_ns.get(key, 0) > SAME_FAULT_NS:
            counted_ns[key] = fault.time_ns
            tags = tuple(tag for tag in fault.tags if tag[0] != "host" or len(hosts) > 1)
            fields = {"code": 0, "health": 0, "message": ""} | fault.fields
            yield fault._replace(tags=tags, fields=fields)


def _limit_notes(reader: Reader, period: Period, step_ns: int, row: JobRow) -> Iterator[str]:
    """Says what cannot be judged from stored points."""
    if step_ns > 3 * FULL_INTERVAL * SECOND:
        is_rolled_up = reader.bucket_ns(period.start_ns)
        why = "Its points are rolled up" if is_rolled_up else "It is long, or seldom sampled"
        yield (
            f"{why}, so it is judged by means over {duration(step_ns / SECOND)}. A shorter pause or"
            " hang, and the spread of utilization within that time, can no longer be told."
        )
    if row.exit_status is None and row.state != RUNNING:
        yield "Its exit status is not known, so a crash is not judged. gpumon run sees that."
