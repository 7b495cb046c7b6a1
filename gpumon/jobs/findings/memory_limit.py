"""Memory was nearly full for a while, or at any time if the command crashed. Memory that is full
from the start and stays full gets a note. A server fills its memory on purpose, so for a server
only a crash counts.
"""

from collections.abc import Iterator

from gpumon.jobs.evidence import gib_clause, share_of_time
from gpumon.jobs.findings import Finding, JobFacts, Kind, needs, out_of_memory
from gpumon.jobs.findings.memory_growth import GROWTH_STEP_PERCENT, rise_percent
from gpumon.jobs.gpu_trace import (
    JOB_MEMORY,
    MEMORY_FULL,
    TOTAL_MEMORY,
    GpuTrace,
    gpus_of,
    total_of,
)
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.work import PARTS
from gpumon.model.gpus import gpu_names

# From this share on, memory counts as nearly full
MEMORY_FULL_PERCENT = 95
# Memory is nearly full for at least this share of the held time
MEMORY_SHARE_PERCENT = 10


def find(job: JobFacts) -> Iterator[Finding]:
    full = [gpu for gpu in job.gpus if gpu.is_used_by_job and _is_full(gpu, job)]
    if full := [gpu for gpu in full if gpu.gpu not in job.gpus_with(out_of_memory.KIND)]:
        total = total_of(full)
        peaks = (total.peak(JOB_MEMORY), total.peak(TOTAL_MEMORY))
        evidence = (
            f"Memory was up to {total.peak(MEMORY_FULL):.0f}% full, and over"
            f" {MEMORY_FULL_PERCENT}% full {share_of_time(total, 'is_memory_full')}."
            + gib_clause(" The job had up to {} of {} GiB.", *peaks)
        )
        yield Finding(KIND.name, gpus_of(full), evidence)


def notes(job: JobFacts) -> Iterator[str]:
    reserved = [gpu for gpu in job.gpus if gpu.is_used_by_job and _is_reserved(gpu)]
    if reserved and not job.ending.has_failed:
        full = total_of(reserved).peak(MEMORY_FULL)
        yield (
            f"The memory of {gpu_names(gpus_of(reserved))} was {full:.0f}% full from the start and"
            " stayed so, as when a framework reserves it."
        )


def _is_full(gpu: GpuTrace, job: JobFacts) -> bool:
    # Autotuning fills the memory for a moment, so a moment counts only if the job crashed.
    share = gpu.total.share("is_memory_full")
    return (share > 0 and job.ending.has_crashed) or (
        share >= MEMORY_SHARE_PERCENT and not job.is_server and not _is_reserved(gpu)
    )


def _is_reserved(gpu: GpuTrace) -> bool:
    """Returns whether the memory was full when the work began, and did not grow after that."""
    buckets = gpu.timeline.buckets
    start = next((b.first for b in buckets if b.mean("is_busy") > 0), gpu.total.first)
    early = Bucket(b for b in buckets if b.first <= start + gpu.total.seconds / PARTS)
    was_full = early.peak("is_memory_full") > 0
    return was_full and rise_percent(gpu, early, gpu.total) < GROWTH_STEP_PERCENT


KIND = Kind(
    name="memory_limit",
    order=60,
    title="Near the memory limit",
    advice="Lower the batch size, or use mixed precision or activation checkpointing.",
    find=find,
    notes=notes,
    notes_order=50,
    can_judge=needs(MEMORY_FULL),
    subject="full memory",
)
