"""The job's GPU memory rose in every part of its time. This needs a run of `MIN_SECONDS`."""

from collections.abc import Iterator
from itertools import pairwise

from gpumon.jobs.findings import Finding, JobFacts, Kind, needs
from gpumon.jobs.gpu_trace import JOB_MEMORY, TOTAL_MEMORY, GpuTrace, gpus_of
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.work import MIN_SECONDS, PARTS
from gpumon.model.formats import duration, gib

# From each part to the next, the use rises by at least this share of the GPU's memory
GROWTH_STEP_PERCENT = 1
# From the first part to the last, the use rises by at least this share of the GPU's memory
GROWTH_PERCENT = 10


def find(job: JobFacts) -> Iterator[Finding]:
    if growing := [gpu for gpu in job.gpus if gpu.is_used_by_job and _grows(gpu)]:
        total, (first, *_, last) = growing[0].total, memory_parts(growing[0])
        evidence = (
            f"Its memory rose all through {duration(total.seconds)}, from"
            f" {gib(first.low(JOB_MEMORY))} to {gib(last.peak(JOB_MEMORY))} of"
            f" {gib(total.peak(TOTAL_MEMORY))} GiB."
        )
        yield Finding(KIND.name, gpus_of(growing), evidence)


def memory_parts(gpu: GpuTrace) -> list[Bucket]:
    """Cuts the held time into equal parts, and returns those in which the memory is known."""
    parts = gpu.timeline.parts(gpu.total.first, gpu.total.last, PARTS)
    return [part for part in parts if part.has(JOB_MEMORY)]


def rise_percent(gpu: GpuTrace, before: Bucket, after: Bucket) -> float:
    """Returns the rise of the job's peak memory, as a share of the GPU's memory."""
    return 100 * (after.peak(JOB_MEMORY) - before.peak(JOB_MEMORY)) / gpu.total.peak(TOTAL_MEMORY)


def _grows(gpu: GpuTrace) -> bool:
    if gpu.total.seconds < MIN_SECONDS or gpu.total.low(JOB_MEMORY) == gpu.total.peak(JOB_MEMORY):
        return False
    parts = memory_parts(gpu)
    return (
        len(parts) == PARTS
        and all(rise_percent(gpu, *pair) >= GROWTH_STEP_PERCENT for pair in pairwise(parts))
        and rise_percent(gpu, parts[0], parts[-1]) >= GROWTH_PERCENT
    )


KIND = Kind(
    name="memory_growth",
    order=50,
    title="Memory growth",
    advice="Look for tensors that are kept after a step or a request, such as a result that is"
    " stored without .item() or .cpu(), or a cache with no limit.",
    find=find,
    hides_needs=True,
    can_judge=needs(JOB_MEMORY, TOTAL_MEMORY),
)
