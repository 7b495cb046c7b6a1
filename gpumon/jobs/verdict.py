"""What held a job back, and what could not be judged."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpumon.jobs import thresholds as limit
from gpumon.jobs.activity import activity_findings, waiting_notes
from gpumon.jobs.conditions import condition_findings, fault_finding, is_shared, throttling_notes
from gpumon.jobs.endings import Ending, ending_findings
from gpumon.jobs.findings import Finding
from gpumon.jobs.memory import memory_findings, memory_notes
from gpumon.jobs.next_time import next_time
from gpumon.jobs.trace import GpuTrace, Trace, gpus_of
from gpumon.jobs.work import SMS, TENSOR, USE, work_of
from gpumon.model.formats import duration
from gpumon.model.gpus import Gpu, gpu_id, gpu_names, gpu_of
from gpumon.model.periods import local_time
from gpumon.model.points import Point
from gpumon.model.states import Health

OUTCOMES = {
    "nothing_found": "nothing found",
    "failed": "failed, with no cause seen on the GPUs",
    "too_short": "too short to judge",
    "not_judged": "cannot be judged",
    "no_gpu": "no GPU use seen",
    "not_monitored": "not monitored",
}
UNWATCHED_SECONDS = 5
_NEEDED = {
    USE: "utilization",
    SMS: "SM activity",
    TENSOR: "tensor activity",
    "memory_full_percent": "free memory",
    "is_capped": "power capping",
    "is_hot": "thermal throttling",
}


class Verdict(NamedTuple):
    outcome: str  # "findings", or a key of OUTCOMES
    findings: list[Finding]
    notes: list[str]
    next_time: Sequence[str] = ()

    @property
    def short(self) -> str:
        """It names no user or command, so it can be stored under --no_owners."""
        titles = dict.fromkeys(
            f.title if f.kind == "xid" else _lower(f.title) for f in self.findings
        )
        return "; ".join(titles) or OUTCOMES[self.outcome]


class JobContext(NamedTuple):
    """What is known of a job beside its trace."""

    ending: Ending = Ending()
    command: str = ""
    is_in_step: bool = True  # false for processes of one name, which may be separate runs


def judge(
    trace: Trace, visible: Collection[Gpu] | None = None, known: JobContext | None = None
) -> Verdict:
    """`visible` has the GPUs that the job was allowed; None means all."""
    ending, command, is_in_step = known or JobContext()
    gpus = trace.gpus(visible)
    # With another's work mixed into the readings, a finding could blame the wrong job.
    alone = [gpu for gpu in gpus if gpu.is_ours and not is_shared(gpu) and gpu.total.has(USE)]
    works = [work for gpu in alone if (work := work_of(gpu))]
    # A hang would show as every other kind of poor use.
    hang = trace.hangs.finding(ending.has_failed) if alone else None
    activity = [hang] if hang else list(activity_findings(alone, works, command, is_in_step))
    findings = [*_faults(trace, gpus, visible), *ending_findings(ending)]
    findings += [*memory_findings(gpus, ending), *condition_findings(gpus), *activity]
    unwell = _unwell(trace, gpus_of(gpus) or visible, findings)
    findings[:0] = [
        Finding("faulty_gpu", (gpu,), f"It is faulty: {reason}.")
        for gpu, health, reason in unwell
        if health is Health.FAULTY
    ]
    notes = [*_coverage_notes(trace, gpus), *throttling_notes(gpus), *_attribution_notes(gpus)]
    notes += [] if ending.has_failed else memory_notes(gpus)
    notes += [
        f"{gpu_names([gpu])} is degraded: {reason}."
        for gpu, health, reason in unwell
        if health is Health.DEGRADED
    ]
    explained = {gpu for finding in activity for gpu in finding.gpus}
    notes += waiting_notes([work for work in works if work.trace.gpu not in explained])
    judged = explained | {work.trace.gpu for work in works}
    if short := [gpu for gpu in gpus_of(alone) if gpu not in judged]:
        names = gpu_names(short)
        notes.append(
            f"{names} worked for under {limit.MIN_SECONDS} s: too short to judge how well."
        )
    notes += _missing_metrics(gpus)
    if findings:
        outcome = "findings"
    elif gpus and works and ending.has_failed:
        outcome = "failed"
    elif gpus:
        outcome = "nothing_found" if works else "too_short" if short else "not_judged"
    else:
        outcome = "no_gpu" if trace.has_readings else "not_monitored"
    return Verdict(
        outcome, findings, notes, [] if outcome == "failed" else [*next_time(alone, findings)]
    )


def _lower(title: str) -> str:
    return title[0].lower() + title[1:]


def _faults(
    trace: Trace, gpus: Sequence[GpuTrace], visible: Collection[Gpu] | None
) -> Iterator[Finding]:
    # A job can die of a fault before one sample has seen it on a GPU.
    concerned = gpus_of(gpus) or visible
    for fault in trace.faults.values():
        point = fault.first
        is_near = (
            not point.tag("gpu") or concerned is None or gpu_of(point.tags).is_among(concerned)
        )
        if is_near and not _is_a_neighbours(point, gpus):
            yield fault_finding(fault, job_was_seen=bool(gpus))


def _is_a_neighbours(xid: Point, gpus: Sequence[GpuTrace]) -> bool:
    """It hit another MIG instance, and left the board usable."""
    if "mig_instance" not in xid.fields or xid.fields["health"] == Health.FAULTY:
        return False
    own = [each.mig_instance for each in gpus if each.gpu.id == gpu_id(xid.tags)]
    return bool(own) and own[0] not in (None, xid.fields["mig_instance"])


def _unwell(
    trace: Trace, concerned: Collection[Gpu] | None, findings: Sequence[Finding]
) -> list[tuple[Gpu, Health, str]]:
    """Problems that no finding has told of, such as an Xid from before the run."""
    unwell = []
    for gpu, (health, reason) in trace.health.items():
        own = [finding for finding in findings if gpu in finding.gpus]
        told = [each.evidence for each in own if each.kind == "xid"]
        told += [f"{each.title.lower()}:" for each in own]
        untold = [part for part in reason.split("; ") if not _is_told(part, told)]
        if untold and (concerned is None or gpu.is_among(concerned)):
            unwell.append((gpu, health, "; ".join(untold)))
    return unwell


def _is_told(problem: str, told: Sequence[str]) -> bool:
    """A problem begins with its name: Xid 79, or thermal throttling."""
    name = re.split("[,:]", problem)[0]
    return any(f"{name}:" in text for text in told)


def _coverage_notes(trace: Trace, gpus: Sequence[GpuTrace]) -> Iterator[str]:
    if fault := trace.driver_fault:
        since = f"At {local_time(fault.time_ns)}: " if trace.has_readings else ""
        yield f"{since}{fault.fields['message']}"
    elif not trace.has_readings:
        yield "No GPU could be read. gpumon doctor checks the driver."
    if trace.has_readings and not gpus:
        yield (
            "No sample found the command or its descendants on a GPU. Work that a service starts"
            " for it (docker run, srun, a Ray cluster) is not among them: run gpumon inside."
        )
    if gpus and trace.unwatched_seconds >= UNWATCHED_SECONDS:
        yield f"{duration(trace.unwatched_seconds)} had no samples, and are in no GPU's figures."


def _attribution_notes(gpus: Sequence[GpuTrace]) -> Iterator[str]:
    if gpus and not gpus[0].is_attributed:
        which = (
            "whose memory use changed, whoever used them, and sharing is not judged."
            if gpus[0].is_ours
            else "in use. Nothing shows that the job used them, so its activity is not judged."
        )
        yield (
            "The driver does not say which processes use the GPUs here, as in some containers and"
            f" WSL. The figures are for the visible GPUs {which}"
        )
    least = limit.SHARED_SHARE_PERCENT / 100
    if beside := gpus_of(gpu for gpu in gpus if gpu.own_user_seconds >= least * gpu.total.seconds):
        yield f"Another process of yours used {gpu_names(beside)} too; the readings include it."
    if sliced := gpus_of(gpu for gpu in gpus if gpu.mig_instance is not None):
        yield (
            f"The job ran in a MIG instance of {gpu_names(sliced)}. Memory and activity are the"
            " instance's; energy and cost are the whole board's."
        )


def _missing_metrics(gpus: Sequence[GpuTrace]) -> list[str]:
    lacking: dict[str, list[GpuTrace]] = {}
    for gpu in gpus:
        if names := [words for name, words in _NEEDED.items() if not gpu.total.has(name)]:
            lacking.setdefault(" or ".join(names), []).append(gpu)
    return [
        f"{gpu_names(gpus_of(traces))} did not report {names}, so what needs that is not judged."
        for names, traces in lacking.items()
    ]
