"""Reads one job from a store, and judges it by the points that its hosts have stored."""

import os
from collections.abc import Iterator, Sequence

from gpumon.accounting.prices import Prices
from gpumon.accounting.projects import NO_PROJECTS, Projects
from gpumon.jobs.identity import RUN, is_in_step
from gpumon.jobs.parts import PartEnding
from gpumon.jobs.stored_verdict import parse_verdict
from gpumon.jobs.summary import Run, RunSummary, summarise
from gpumon.jobs.trace import Trace
from gpumon.jobs.verdict import Verdict, verdict_words
from gpumon.jobs.work import PARTS
from gpumon.model.catalogue import GPU, GPU_TAGS, POD_TAGS, PROCESS
from gpumon.model.formats import counted, duration, percent
from gpumon.model.gpus import gpu_id
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Point, Tags
from gpumon.queries.deduplication import drops_points_before
from gpumon.queries.job_amounts import give_amounts, give_amounts_until, with_listed_totals
from gpumon.queries.job_causes import seconds_by_cause
from gpumon.queries.job_details import with_stored_details
from gpumon.queries.job_faults import read_faults
from gpumon.queries.job_lookup import NEWEST, find_job
from gpumon.queries.job_part import JobPart
from gpumon.queries.job_prices import prepare_pricing
from gpumon.queries.job_resources import read_resources
from gpumon.queries.job_rows import (
    RUNNING,
    UNKNOWN,
    JobRow,
    counted_parts,
    job_command,
    job_row,
    job_span,
)
from gpumon.queries.job_samples import own_period, read_samples, step_of
from gpumon.queries.own_holders import cap_memory, own_holders, shares_holders
from gpumon.queries.projects import ProjectRule, job_tags
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.sources.system import user_name
from gpumon.storage.reader import Reader

NO_READINGS = "No readings of its GPUs are stored."
_THINNED = "The store drops points, so the running job has no figures for each GPU."
_SHARED_HOLDER = (
    "Other jobs of the same user and command were on its GPUs, and their readings are stored"
    " together."
)
RUN_SLACK_SECONDS = 30  # a job may be this much longer than its run and still be only that run


def read_job(
    reader: Reader, name: str, now_ns: int, prices: Prices, projects: Projects = NO_PROJECTS
) -> RunSummary:
    """`name` is any ID of the job, its name, or `last`. Raises NoSuchJob."""
    parts, others = find_job(reader, name, now_ns)
    prices = prepare_pricing(reader, parts, prices)
    row = job_row(parts, prices, now_ns)
    end_ns = max(now_ns, row.start_ns) if row.state == RUNNING else job_span(parts)[1]
    period = Period(row.start_ns, end_ns + 1)
    step_ns = step_of(reader, parts, period)
    samples = read_samples(reader, parts, period, step_ns)
    cap_memory(parts, samples)
    trace = _trace(parts, samples, period, step_ns)
    give_amounts_until(trace.gpus(), parts, prices.change_times(period))
    trace.add_events(read_faults(reader, parts, period))
    run_end = _end_of_only_run(parts, row, period)
    trace.resources = read_resources(reader, parts, run_end)
    project = ProjectRule(reader, period, projects).of(job_tags(parts), period.start_ns)
    summary = summarise(
        _run(parts, row, period)._replace(project=project),
        trace,
        None if trace.has_readings else (),
        prices,
    )
    listed, use = with_listed_totals(summary.total, row), row.whole.utilization_percent
    lack: str | None = NO_READINGS
    if row.state == RUNNING and drops_points_before(reader.where({"host": row.hosts}), now_ns):
        summary, lack = summary._replace(gpus=[], total=listed), _THINNED
    elif not summary.gpus:
        summary = summary._replace(total=listed)
    else:
        lack = _lack_of_readings(reader, period, own_period(reader, parts, period, step_ns))
        # The roll-ups that a local history has sent to a server have a ledger, but no readings.
        if not lack and summary.total.utilization_percent is None and use is not None:
            summary, lack = summary._replace(total=listed), NO_READINGS
        elif any(part.number is not None for part in counted_parts(parts)):
            summary = summary._replace(total=listed)
            lack = lack or (_SHARED_HOLDER if shares_holders(parts, samples) else None)
    if lack not in (None, _SHARED_HOLDER):
        gpus = [(gpu, figures.without_board()) for gpu, figures in summary.gpus]
        summary = summary._replace(gpus=gpus, total=summary.total.without_board())
    if lack and use is not None:
        lack += f" Its use was {percent(use)}."
    # A run saw more than it stored: every second, and the whole process tree. So its verdict wins.
    if run_end and (verdict := parse_verdict(run_end.fields.get("run_verdict", ""))):
        summary = _with_peak(summary, run_end.fields.get("run_peak_memory_bytes"))
        if lack and summary.gpus:
            verdict.notes.append(lack)
    elif lack:
        verdict = _not_judged(summary.verdict, row.verdict_codes, lack)
    else:
        verdict = summary.verdict
        verdict.notes.extend(_limit_notes(reader, period, step_ns, row))
    if name == NEWEST and row.user != user_name(os.getuid()):
        verdict.notes.append("You have had no job for 30 days, so this is anyone's newest.")
    if others:
        verdict.notes.append(others_note(others))
    if row.state == UNKNOWN:
        verdict.notes.append("Its end was not seen, so it may have run for longer.")
    causes = seconds_by_cause(reader, parts, period)
    summary = summary._replace(verdict=verdict, seconds_by_cause=causes, others=others)
    return with_stored_details(summary, reader, parts, bool(run_end))


def others_note(others: Sequence[str]) -> str:
    return (
        f"{counted(len(others), 'other job')} had the same ID or name. The newest of them is:"
        f" gpumon job {others[0]}"
    )


def _run(parts: Sequence[JobPart], row: JobRow, period: Period) -> Run:
    command = job_command(sorted(parts, key=lambda part: not part.run)) or "a job"
    signals = (part.run.fields.get("run_signal", 0) for part in parts if part.run)
    waits = (part.waited_seconds for part in parts if part.waited_seconds is not None)
    oldest_first = sorted(parts, key=lambda part: part.start_ns)
    queued = (part.queued_seconds for part in oldest_first if part.queued_seconds is not None)
    return Run(
        *(row.id, command, ",".join(row.hosts), row.start_ns, period.seconds, row.exit_status),
        signal=max(signals, default=0) or None,
        name=row.name if row.name != command else None,
        user=row.user,
        account=row.account,
        tags=_tags(parts),
        is_running=row.state == RUNNING,
        is_in_step=is_in_step(row.kind, command, max(part.processes for part in parts)),
        waited_seconds=max(waits, default=None),
        queued_seconds=next(queued, None),
    )


def _tags(parts: Sequence[JobPart]) -> Tags:
    """Returns the recorders' own tags, the tags of a pod, and those of its runs."""
    tags = {k: v for part in parts for k, v in part.tags if k not in ("host", *GPU_TAGS)}
    tags |= {k: v for part in parts for k, v in part.owner if k in POD_TAGS}
    return tuple((tags | {k: v for part in parts for k, v in part.run_tags}).items())


def _end_of_only_run(parts: Sequence[JobPart], row: JobRow, period: Period) -> Point | None:
    """Returns the `run_end` event if the whole job was a single `gpumon run`."""
    ends = [part.run for part in parts if part.run and part.ending == PartEnding.LEFT]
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


def _trace(
    parts: Sequence[JobPart], samples: dict[int, list[Point]], period: Period, step_ns: int
) -> Trace:
    trace, is_own = Trace(parts[0].label("user") or "", step_ns / SECOND), own_holders(parts)
    for time_ns, points in samples.items():
        points = [point for point in points if point.measurement != GPU or "up" in point.fields]
        elapsed = (min(time_ns + step_ns, period.end_ns) - period.start_ns) / SECOND
        trace.add_stored(elapsed, points, is_own)
    stored = [point for points in samples.values() for point in points]
    entries = [point for point in stored if point.measurement == PROCESS and is_own(point)]
    give_amounts(trace.gpus(), parts, entries)
    metered = {gpu_id(entry.tags) for entry in entries if "energy_delta_joules" in entry.fields}
    estimated = {gpu_id(point.tags) for point in stored if point.fields.get("energy_estimated")}
    for gpu in trace.gpus():
        if gpu.gpu.id in metered:
            gpu.is_energy_estimated = gpu.gpu.id in estimated
    return trace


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
        who = "gpumon run sees that."
        if row.kind == RUN:
            who = "Its run could not store that here, but its user may see it on that host."
        yield f"Its exit status is not known, so a crash is not judged. {who}"
