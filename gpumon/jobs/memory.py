"""Findings about a job's GPU memory."""

import signal
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpumon.jobs import thresholds as limit
from gpumon.jobs.conditions import share_of_time
from gpumon.jobs.endings import Ending
from gpumon.jobs.findings import Finding, clause
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.trace import GpuTrace, gpus_of
from gpumon.model.formats import duration
from gpumon.model.gpus import gpu_names

OWN, FULL, TOTAL = "job_memory_bytes", "memory_full_percent", "memory_total_bytes"
GIB = 2**30


def memory_findings(gpus: Sequence[GpuTrace], ending: Ending) -> Iterator[Finding]:
    gpus = [gpu for gpu in gpus if gpu.is_ours]
    # CUDA's error is an exception, which ends in a status or in an abort.
    has_crashed = ending.has_failed and ending.likely_signal in (None, signal.SIGABRT)
    exhausted = [gpu for gpu in gpus if has_crashed and _rose_to_the_end(gpu)]
    if exhausted:
        yield Finding("out_of_memory", gpus_of(exhausted), _exhaustion(exhausted))
    if growing := [gpu for gpu in gpus if _grows(gpu)]:
        yield Finding("memory_growth", gpus_of(growing), _growth(growing[0]))
    if full := [gpu for gpu in gpus if gpu not in exhausted and _is_full(gpu, has_crashed)]:
        yield Finding("memory_limit", gpus_of(full), _fullness(Bucket(gpu.total for gpu in full)))


def memory_notes(gpus: Sequence[GpuTrace]) -> Iterator[str]:
    if reserved := [gpu for gpu in gpus if gpu.is_ours and _is_reserved(gpu)]:
        full = max(gpu.total.peak(FULL) for gpu in reserved)
        yield (
            f"The memory of {gpu_names(gpus_of(reserved))} was {full:.0f}% full from the start and"
            " stayed so, as when a framework reserves it."
        )


def _parts(gpu: GpuTrace) -> list[Bucket]:
    parts = gpu.timeline.parts(gpu.total.first, gpu.total.last, limit.PARTS)
    return [part for part in parts if part.has(OWN)]


def _rise(gpu: GpuTrace, before: Bucket, after: Bucket) -> float:
    """In percent of the GPU's memory."""
    return 100 * (after.peak(OWN) - before.peak(OWN)) / gpu.total.peak(TOTAL)


def _grows(gpu: GpuTrace) -> bool:
    parts = _parts(gpu)
    return (
        gpu.total.seconds >= limit.MIN_SECONDS
        and len(parts) == limit.PARTS
        and all(_rise(gpu, *pair) >= limit.GROWTH_STEP_PERCENT for pair in pairwise(parts))
        and _rise(gpu, parts[0], parts[-1]) >= limit.GROWTH_PERCENT
    )


def _rose_to_the_end(gpu: GpuTrace) -> bool:
    """The allocation that fails is never seen, so memory need not look full."""
    parts = _parts(gpu)
    return (
        len(parts) > 2
        and _rise(gpu, parts[-3], Bucket(parts[-2:])) >= limit.GROWTH_STEP_PERCENT
        and Bucket(parts[-2:]).peak(FULL) >= limit.OOM_FULL_PERCENT
    )


def _is_reserved(gpu: GpuTrace) -> bool:
    """It was full before the work began, or as it began."""
    buckets = gpu.timeline.buckets
    start = next((b.first for b in buckets if b.mean("is_busy") > 0), gpu.total.first)
    early = Bucket(b for b in buckets if b.first <= start + gpu.total.seconds / limit.PARTS)
    return (
        early.peak("is_memory_full") > 0
        and _rise(gpu, early, gpu.total) < limit.GROWTH_STEP_PERCENT
    )


def _is_full(gpu: GpuTrace, has_crashed: bool) -> bool:
    # Autotuning fills memory for a moment. So does a job that then dies of it.
    share = gpu.total.share("is_memory_full")
    return (has_crashed and share > 0) or (
        share >= limit.MEMORY_SHARE_PERCENT and not _is_reserved(gpu)
    )


def _exhaustion(gpus: Sequence[GpuTrace]) -> str:
    total = Bucket(gpu.total for gpu in gpus)
    return (
        f"It failed while its memory was rising, at {total.peak(OWN) / GIB:.1f} of"
        f" {total.peak(TOTAL) / GIB:.1f} GiB. Its own output tells whether CUDA said so."
    )


def _growth(gpu: GpuTrace) -> str:
    first, *_, last = _parts(gpu)
    return (
        f"Its memory rose all through {duration(gpu.total.seconds)}, from"
        f" {first.least(OWN) / GIB:.1f} to {last.peak(OWN) / GIB:.1f} of"
        f" {gpu.total.peak(TOTAL) / GIB:.1f} GiB."
    )


def _fullness(total: Bucket) -> str:
    return (
        f"Memory was up to {total.peak('memory_full_percent'):.0f}% full, and over"
        f" {limit.MEMORY_FULL_PERCENT}% full {share_of_time(total, 'is_memory_full')}."
        + clause(
            " The job had up to {:.1f} of {:.1f} GiB.",
            *(total.peak(name) / 2**30 for name in ("job_memory_bytes", "memory_total_bytes")),
        )
    )
