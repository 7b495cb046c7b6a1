"""The job failed while its GPU memory was high and rising. gpumon does not read the job's stderr,
so this is only likely.
"""

from collections.abc import Iterator

from gpumon.jobs.findings import Finding, JobFacts, Kind
from gpumon.jobs.findings.memory_growth import GROWTH_STEP_PERCENT, memory_parts, rise_percent
from gpumon.jobs.gpu_trace import (
    JOB_MEMORY,
    MEMORY_FULL,
    TOTAL_MEMORY,
    GpuTrace,
    gpus_of,
    total_of,
)
from gpumon.jobs.timeline import Bucket
from gpumon.model.formats import gib

# In the last two parts, memory is at least this full and rises by `GROWTH_STEP_PERCENT`
OOM_FULL_PERCENT = 70


def find(job: JobFacts) -> Iterator[Finding]:
    if not job.ending.has_crashed:  # CUDA reports a failed allocation with an exception
        return
    if exhausted := [gpu for gpu in job.gpus if gpu.is_used_by_job and _rose_to_the_end(gpu)]:
        total = total_of(exhausted)
        evidence = (
            f"It failed while its memory was rising, at {gib(total.peak(JOB_MEMORY))} of"
            f" {gib(total.peak(TOTAL_MEMORY))} GiB. Its own output tells whether CUDA said so."
        )
        yield Finding(KIND.name, gpus_of(exhausted), evidence)


def _rose_to_the_end(gpu: GpuTrace) -> bool:
    """No sample shows the allocation that failed, so the memory need not look full."""
    parts = memory_parts(gpu)
    end = Bucket(parts[-2:])
    return (
        len(parts) > 2
        and rise_percent(gpu, parts[-3], end) >= GROWTH_STEP_PERCENT
        and end.peak(MEMORY_FULL) >= OOM_FULL_PERCENT
    )


KIND = Kind(
    name="out_of_memory",
    order=40,
    title="Likely out of GPU memory",
    advice="Lower the batch size or the sequence length, or use mixed precision or activation"
    " checkpointing.",
    find=find,
    hides_needs=True,
)
