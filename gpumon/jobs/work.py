"""The time in which a job worked on a GPU, cut into parts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpumon.jobs import thresholds as limit
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.trace import GpuTrace, gpus_of
from gpumon.model.gpus import Gpu

USE, SMS, TENSOR = "utilization_percent", "sm_active_percent", "tensor_active_percent"
WORK = "work_percent"  # video included
BUSY_SMS, BUSY_TENSOR = "busy_sm_percent", "busy_tensor_percent"
BUSY_CLOCK, CPU_LOAD = "busy_clock_mhz", "cpu_load_percent"


class Work(NamedTuple):
    """A GPU from its first real work to its last, which leaves out loading and a final save."""

    trace: GpuTrace
    parts: list[Bucket]
    whole: Bucket

    def lasts(self, holds: Callable[[Bucket], bool]) -> bool:
        return is_lasting([holds(part) for part in self.parts])


def work_of(gpu: GpuTrace) -> Work | None:
    """None if it is too short to judge."""
    busy = [bucket for bucket in gpu.timeline.buckets if bucket.mean("is_idle") < 1]
    if not busy:
        return None
    usual = sorted(bucket.mean(WORK) for bucket in busy)[len(busy) * 3 // 4]
    warm = [bucket for bucket in busy if bucket.mean(WORK) >= usual * limit.WARM_PERCENT / 100]
    parts = gpu.timeline.parts(warm[0].first, warm[-1].last, limit.PARTS)
    whole = Bucket(parts)
    return Work(gpu, parts, whole) if whole.seconds >= limit.MIN_SECONDS else None


def is_lasting(held: list[bool]) -> bool:
    """A long warm-up does not reach the last part, and a pause does not fill most of them."""
    return held[-1] and sum(held) >= limit.LASTING_PARTS


def gpus_at(works: Sequence[Work]) -> tuple[Gpu, ...]:
    return gpus_of(work.trace for work in works)
