"""Says what a job's samples leave open, so that "nothing found" claims no more than was seen."""

from collections.abc import Iterator, Sequence

from gpumon.jobs.findings import JobFacts, Kind, kinds
from gpumon.jobs.gpu_trace import MEMORY_FULL, POWER, SMS, TENSOR, USE, GpuTrace
from gpumon.jobs.trace import Trace
from gpumon.model.formats import duration
from gpumon.model.gpus import Gpu, gpu_names

# A job is only partly judged if this share of its time has no samples or no utilization
UNSEEN_PERCENT = 10
# That unseen time must also be at least this long
UNSEEN_SECONDS = 60

_NEEDED_READINGS = {
    USE: "utilization",
    POWER: "power",
    SMS: "SM activity",
    TENSOR: "tensor activity",
    MEMORY_FULL: "free memory",
    "is_capped": "power capping",
    "is_hot": "thermal throttling",
}


def is_partly_seen(trace: Trace, job: JobFacts) -> bool:
    """Returns whether a GPU, much of the time or a suspect stretch could not be judged."""
    return any(
        not gpu.total.has(USE) or _is_much(gpu, trace.gap_seconds) for gpu in job.gpus
    ) or any(_doubts(kind, job) for kind in kinds().values())


def kinds_not_judged(job: JobFacts) -> list[str]:
    """Returns the kinds that were not found, and that the readings cannot rule out."""
    return [
        kind.name
        for kind in kinds().values()
        if not job.has(kind)
        and (_doubts(kind, job) or not all(kind.can_judge(gpu.total) for gpu in job.gpus))
    ]


def doubt_notes(job: JobFacts) -> Iterator[str]:
    for kind in kinds().values():
        yield from _doubts(kind, job)
    for gpu in job.gpus:
        if gpu.total.has(USE) and _is_much(gpu, gap_seconds=0):
            blind = duration(gpu.seconds_without_utilization)
            yield f"{gpu_names([gpu.gpu])} gave no utilization for {blind}, which is not judged."


def missing_reading_notes(gpus: Sequence[GpuTrace]) -> Iterator[str]:
    by_missing: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        if names := [words for name, words in _NEEDED_READINGS.items() if not gpu.total.has(name)]:
            by_missing.setdefault(" or ".join(names), []).append(gpu.gpu)
    for missing, group in by_missing.items():
        yield f"{gpu_names(group)} did not report {missing}, so what needs that is not judged."


def _doubts(kind: Kind, job: JobFacts) -> list[str]:
    return list(kind.doubts(job)) if kind.doubts and not job.has(kind) else []


def _is_much(gpu: GpuTrace, gap_seconds: float) -> bool:
    unseen = gap_seconds + max(0, gpu.seconds_without_utilization - gpu.edge_seconds)
    whole = gap_seconds + gpu.total.seconds
    return unseen >= max(UNSEEN_SECONDS, whole * UNSEEN_PERCENT / 100)
