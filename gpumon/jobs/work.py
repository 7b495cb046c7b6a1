"""Finds the time in which a job worked on a GPU, and cuts it into parts."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gpumon.jobs.gpu_trace import WORK, GpuTrace, gpus_of
from gpumon.jobs.timeline import Bucket
from gpumon.model.gpus import Gpu

# A job's activity is judged from this working time on. For `idle`, it is the held time
MIN_SECONDS = 20
# The working time begins and ends at this share of the GPU's usual utilization (its upper quartile)
WARM_PERCENT = 50
# The working time is cut into this many parts
PARTS = 5
# A condition must hold in this many parts
LASTING_PARTS = 4
# From this utilization on, a sample counts as busy
BUSY_PERCENT = 80


class Work(NamedTuple):
    """A GPU's time from its first real work to its last. Loading and a final save are left out."""

    trace: GpuTrace
    parts: list[Bucket]
    whole: Bucket
    usual_percent: float  # the upper quartile of its work

    def mostly(self, condition: Callable[[Bucket], bool]) -> bool:
        """Returns whether the condition holds in most parts, including the last part."""
        # The last part alone settles this for most jobs, and the daemon judges every job.
        return condition(self.parts[-1]) and is_lasting([*map(condition, self.parts)])


def work_of(gpu: GpuTrace) -> Work | None:
    """Returns None if the GPU's working time is too short to judge."""
    if gpu.total.seconds < MIN_SECONDS:
        return None
    active = [
        (bucket.mean(WORK), bucket)
        for bucket in gpu.timeline.buckets
        if bucket.has(WORK) and bucket.mean("is_idle") != 1
    ]
    if not active:
        return None
    usual = sorted(work for work, _ in active)[len(active) * 3 // 4]
    warm = [bucket for work, bucket in active if work >= usual * WARM_PERCENT / 100]
    parts = gpu.timeline.parts(warm[0].first, warm[-1].last, PARTS)
    whole = Bucket(parts)
    return Work(gpu, parts, whole, usual) if whole.seconds >= MIN_SECONDS else None


def is_lasting(holds_in_part: Sequence[bool]) -> bool:
    """A long warm-up does not reach the last part, and a pause does not fill most parts."""
    return holds_in_part[-1] and sum(holds_in_part) >= LASTING_PARTS


def gpus_at(works: Iterable[Work]) -> tuple[Gpu, ...]:
    return gpus_of(work.trace for work in works)


def whole_of(works: Iterable[Work]) -> Bucket:
    return Bucket(work.whole for work in works)
