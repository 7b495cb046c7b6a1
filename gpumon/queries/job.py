"""One job, judged from the points that its hosts have stored."""

import re
from collections.abc import Iterator, Sequence

from gpumon.accounting.prices import Prices
from gpumon.jobs import thresholds
from gpumon.jobs.holdings import STORED_JOB, as_processes
from gpumon.jobs.identity import CONTAINER, ID_LENGTH, POD, PROGRAM, RUN, SCHEDULER, short_pod
from gpumon.jobs.stored_verdict import parse_verdict
from gpumon.jobs.summary import Run, RunSummary, summarise
from gpumon.jobs.trace import Trace
from gpumon.jobs.verdict import OUTCOMES, Verdict
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.errors import Failure
from gpumon.model.events import FAULT_KINDS, SAME_FAULT_NS, EventKind
from gpumon.model.formats import duration, percent
from gpumon.model.gpus import gpu_id
from gpumon.model.periods import DAY, SECOND, Period
from gpumon.model.points import Point, printable
from gpumon.queries.job_amounts import as_listed, book
from gpumon.queries.job_samples import own_time, read_samples, step_of
from gpumon.queries.jobs import ENDED, RUNNING, JobPart, JobRow, job_row, read_parts
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.sources.processes.commands import is_launcher
from gpumon.storage.reader import Reader

MAX_FAULTS = 1000
NO_READINGS = "No readings of its GPUs are stored."
REUSE_NS = 30 * DAY  # a scheduler's IDs come round again


class NoSuchJob(Failure):
    pass


def read_job(reader: Reader, name: str, now_ns: int, prices: Prices) -> RunSummary:
    parts = _find(reader, name, now_ns)
    row, runs = job_row(parts, prices), [part.run for part in parts if part.run]
    end_ns = now_ns if row.state == RUNNING else max(part.end_ns for part in parts)
    period = Period(row.start_ns, end_ns + 1)
    step_ns = step_of(reader, parts, period)
    samples = read_samples(reader, parts, period, step_ns)
    trace = _trace(parts, samples, period, step_ns)
    trace.add_events(_faults(reader, parts, period))
    command = next((part.command for part in parts if part.command), None) or "a job"
    run = Run(
        *(row.id, command, ",".join(row.hosts), row.start_ns, period.seconds, row.exit_status),
        signal=max((run.fields.get("run_signal", 0) for run in runs), default=0) or None,
        name=row.name if row.name != command else None,
        user=row.user,
        account=row.account,
        tags=tuple(dict(tag for part in parts for tag in part.tags).items()),
        is_running=row.state == RUNNING,
        is_in_step=row.kind != PROGRAM
        or is_launcher(command)
        or all(p.processes < 2 for p in parts),
    )
    summary = summarise(run, trace, None if trace.has_readings else (), prices)
    if not summary.gpus:
        summary = summary._replace(total=as_listed(summary.total, row))
    ends = [part.run for part in parts if part.run and part.state == ENDED]
    # A run has seen more than it stores: every second, and the whole process tree.
    is_one_run = (
        len(ends) == 1
        and len(row.hosts) == 1
        and period.seconds < 30 + ends[0].fields.get("duration_seconds", 0)
    )
    own = own_time(reader, parts, period, step_ns)
    gap = _lack_of_readings(reader, period, own) if summary.gpus else NO_READINGS
    if gap and row.utilization_percent is not None:
        gap += f" Its use was {percent(row.utilization_percent)}."
    if is_one_run and (verdict := parse_verdict(ends[0].fields.get("run_verdict", ""))):
        summary = _with_peak(summary, ends[0].fields.get("run_peak_memory_bytes"))
        if gap and summary.gpus:
            verdict.notes.append(gap)
    elif gap:
        verdict = _not_judged(summary.verdict, row, gap)
    else:
        verdict = summary.verdict
        verdict.notes.extend(_limits(reader, period, step_ns, row.exit_status, row.state))
    return summary._replace(verdict=verdict)


def _with_peak(summary: RunSummary, peak: int | None) -> RunSummary:
    """A run's own peak is of its own processes, in every second; it does not say on which GPU."""
    if peak is None or len(summary.gpus) != 1:
        return summary
    total = summary.total._replace(peak_memory_bytes=peak)
    return summary._replace(gpus=[(summary.gpus[0][0], total)], total=total)


def _lack_of_readings(reader: Reader, period: Period, own: Period) -> str | None:
    seconds = reader.bucket_ns(period.start_ns) / SECOND
    if own.seconds < thresholds.PARTS * seconds:
        return f"It fills too few of the roll-ups, which are means over {duration(seconds)}."
    return None if own.seconds else "It was too brief for any reading to be surely its own."


def _not_judged(verdict: Verdict, row: JobRow, why: str) -> Verdict:
    """Findings such as a fault stand; for the rest there is only what was stored at the time."""
    outcome = "not_judged"
    if row.verdict == OUTCOMES["too_short"]:
        outcome = "too_short"
    elif row.verdict:
        why += f" When it ended, the verdict was: {row.verdict}."
    return Verdict("findings" if verdict.findings else outcome, verdict.findings, [why])


def _find(reader: Reader, name: str, now_ns: int) -> list[JobPart]:
    is_long = re.fullmatch(r"[0-9a-f]{64}|[0-9a-f-]{36}", name)  # a container's or a pod's
    text = short_pod(name)[:ID_LENGTH] if is_long else re.sub(r"^([0-9\[\]]+)\..*", r"\1", name)
    for field in ("job_id", "job_array_id", "run_id"):
        if parts := list(read_parts(reader.having(field, text), Period(0, now_ns + DAY), now_ns)):
            newest = max(parts, key=lambda part: part.end_ns)
            return [
                p for p in parts if p.user == newest.user and p.end_ns > newest.start_ns - REUSE_NS
            ]
    raise NoSuchJob(
        f"There is no job or log {printable(name)!r} in {reader.place}. gpumon jobs lists the IDs."
    )


def _trace(
    parts: Sequence[JobPart], samples: dict[int, list[Point]], period: Period, step_ns: int
) -> Trace:
    trace = Trace(parts[0].user or "", step_ns / SECOND)
    for time_ns, points in samples.items():
        points = [point for point in points if point.measurement != GPU or "up" in point.fields]
        elapsed = (min(time_ns + step_ns, period.end_ns) - period.start_ns) / SECOND
        trace.add(elapsed, as_processes(points, lambda holder: _owns(parts[0], holder)), STORED_JOB)
    stored = [point for points in samples.values() for point in points]
    entries = [p for p in stored if p.measurement == PROCESS and _owns(parts[0], p)]
    book(trace.gpus(), parts, entries)
    metered = {gpu_id(entry.tags) for entry in entries if "energy_delta_joules" in entry.fields}
    estimated = {gpu_id(point.tags) for point in stored if point.fields.get("energy_estimated")}
    for gpu in trace.gpus():
        if gpu.gpu.id in metered:
            gpu.is_energy_estimated = gpu.gpu.id in estimated
    return trace


def _owns(job: JobPart, holder: Point) -> bool:
    tags = dict(holder.tags)
    ids = {SCHEDULER: tags.get("job_id"), CONTAINER: tags.get("container")}
    ids[POD] = short_pod(tags.get("pod", ""))
    if job.kind in ids:
        return ids[job.kind] == job.id
    if tags.get("user") != (job.user or "hidden") or tags.get("job_id"):
        return False
    command = job.command or ""
    return job.kind == RUN or is_launcher(command) or tags.get("command") == command


def _faults(reader: Reader, parts: Sequence[JobPart], period: Period) -> Iterator[Point]:
    hosts = {part.host for part in parts}
    kinds = [kind for kind in FAULT_KINDS if kind is not EventKind.DRIVER_DOWN]
    # The fault that ends a job comes after the last sample that has it.
    longer = period._replace(end_ns=period.end_ns + round(FULL_INTERVAL * SECOND))
    counted_ns: dict[object, int] = {}
    for fault in reader.where({"host": hosts}).events(longer, MAX_FAULTS, kinds):
        same = (fault.tags, fault.fields.get("code"))
        if fault.time_ns - counted_ns.get(same, 0) > SAME_FAULT_NS:  # a run stores it too
            counted_ns[same] = fault.time_ns
            tags = tuple(tag for tag in fault.tags if tag[0] != "host" or len(hosts) > 1)
            yield fault._replace(
                tags=tags, fields={"code": 0, "health": 0, "message": ""} | fault.fields
            )


def _limits(
    reader: Reader, period: Period, step_ns: int, exit_status: int | None, state: str
) -> Iterator[str]:
    if step_ns > 3 * FULL_INTERVAL * SECOND:
        why = (
            "Its points are rolled up"
            if reader.bucket_ns(period.start_ns)
            else "It is long, or seldom sampled"
        )
        yield (
            f"{why}, so it is judged by means over {duration(step_ns / SECOND)}. A shorter pause or"
            " hang, and the spread of utilization within that time, can no longer be told."
        )
    if exit_status is None and state != RUNNING:
        yield "Its exit status is not known, so a crash is not judged. gpumon run sees that."
