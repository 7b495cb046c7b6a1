"""Findings about what a job ran on. They are reported however short the run."""

from collections.abc import Iterator, Sequence

from gpumon.jobs import thresholds as limit
from gpumon.jobs.findings import Finding, clause
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.trace import GpuFault, GpuTrace, gpus_of
from gpumon.model.events import EventKind
from gpumon.model.formats import duration
from gpumon.model.gpus import gpu_names, gpu_of
from gpumon.model.periods import local_time

_SLOWDOWNS = {"thermal": ("hot", "Heat"), "hardware_slowdown": ("braked", "The hardware's brake")}


def fault_finding(fault: GpuFault, job_was_seen: bool) -> Finding:
    point = fault.first
    evidence = f"At {local_time(point.time_ns)}: {point.fields['message']}"
    if fault.repeats:
        evidence += f" It happened {fault.repeats + 1} times."
    if not job_was_seen:
        evidence += " The job could use this GPU, but was not seen on it."
    kind = "xid" if point.tag("kind") == EventKind.XID else "gpu_lost"
    return Finding(kind, (gpu_of(point.tags),) if point.tag("gpu") else (), evidence, point.time_ns)


def condition_findings(gpus: Sequence[GpuTrace]) -> Iterator[Finding]:
    for kind, (name, cause) in _SLOWDOWNS.items():
        if slowed := [gpu for gpu in gpus if _is_slowed(gpu, name)]:
            yield Finding(kind, gpus_of(slowed), _slowdown(slowed, name, cause))
    if capped := [gpu for gpu in gpus if _is_capped(gpu)]:
        yield Finding("power_capped", gpus_of(capped), _cap(capped))
    if shared := [gpu for gpu in gpus if is_shared(gpu)]:
        yield Finding("shared", gpus_of(shared), _sharing(shared))


def throttling_notes(gpus: Sequence[GpuTrace]) -> Iterator[str]:
    """Throttling that is too slight for a finding is still told."""
    for name, cause in _SLOWDOWNS.values():
        if brief := [g for g in gpus if g.total.mean(f"is_{name}") > 0 and not _is_slowed(g, name)]:
            seconds = max(gpu.total.mean(f"is_{name}") * gpu.total.seconds for gpu in brief)
            names = gpu_names(gpus_of(brief))
            yield f"{cause} slowed {names} for {duration(seconds)}, too briefly to matter."
    if capped := [gpu for gpu in gpus if gpu.total.mean("is_capped") > 0 and not _is_capped(gpu)]:
        yield f"{gpu_names(gpus_of(capped))}: {_cap(capped)} That is usual under a heavy load."


def is_shared(gpu: GpuTrace) -> bool:
    return gpu.total.share("is_shared") >= limit.SHARED_SHARE_PERCENT


def _total(gpus: Sequence[GpuTrace]) -> Bucket:
    return Bucket(gpu.total for gpu in gpus)


def share_of_time(total: Bucket, flag: str) -> str:
    share = total.share(flag)
    return f"{share:.0f}% of the time" if share >= 1 else "under 1% of the time"


def _clock(total: Bucket, name: str) -> str:
    clocks = (total.mean(f"{name}_clock_mhz"), total.mean("sm_clock_max_mhz"))
    return clause(", with the SM clock at {:.0f} of {:.0f} MHz", *clocks)


def _is_slowed(gpu: GpuTrace, name: str) -> bool:
    return gpu.total.share(f"is_{name}") >= limit.SLOWED_SHARE_PERCENT


def _slowdown(gpus: Sequence[GpuTrace], name: str, cause: str) -> str:
    total = _total(gpus)
    return (
        f"{cause} slowed the GPU {share_of_time(total, f'is_{name}')}{_clock(total, name)}."
        + clause(" It reached {:.0f} °C.", total.peak("temperature_celsius"))
    )


def _is_capped(gpu: GpuTrace) -> bool:
    # A healthy H200 is at its limit all through a matmul loop, at 75 % of its top clock, and
    # a server that lost 2 % of its throughput ran at 62 %.
    total = gpu.total
    low_clock = total.mean("sm_clock_max_mhz") * limit.CAPPED_CLOCK_PERCENT / 100
    is_often = total.share("is_capped") >= limit.CAPPED_SHARE_PERCENT
    return is_often and total.mean("capped_clock_mhz") < low_clock


def _cap(gpus: Sequence[GpuTrace]) -> str:
    total = _total(gpus)
    watts = clause(" of {:.0f} W", total.mean("power_limit_watts"))
    return (
        f"At the power limit{watts} {share_of_time(total, 'is_capped')}{_clock(total, 'capped')}."
    )


def _sharing(gpus: Sequence[GpuTrace]) -> str:
    total = _total(gpus)
    others = sorted({other for gpu in gpus for other in gpu.others})
    names = ", ".join(f"{user} ({command})" for user, command in others)
    return (
        f"Also on the GPU {share_of_time(total, 'is_shared')}: {names}."
        + clause(" They held up to {:.1f} GiB.", total.peak("others_memory_bytes") / 2**30)
        + clause(" Their utilization was {:.0f}%.", total.mean("others_percent"))
    )
