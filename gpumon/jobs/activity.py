"""Findings about how a job used its GPUs. They need a run that is long enough to judge."""

import re
from collections.abc import Iterator, Sequence

from gpumon.jobs import thresholds as limit
from gpumon.jobs.findings import Finding, clause
from gpumon.jobs.stragglers import straggler_finding
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.trace import GpuTrace, gpus_of
from gpumon.jobs.work import BUSY_SMS, BUSY_TENSOR, CPU_LOAD, USE, WORK, Work, gpus_at
from gpumon.model.formats import duration
from gpumon.model.gpus import gpu_names

# A reading, its unit, from how much it says something, its words, and what it then points to.
_SIGNS_OF_WAITING = (
    ("cpu_iowait_percent", 1, limit.IOWAIT_PERCENT, "The host's I/O wait was {:.0f}%", "a disk"),
    (
        "pcie_bytes_per_second",
        1e9,
        limit.PCIE_GB_PER_SECOND,
        "PCIe carried {:.1f} GB/s",
        "copies to and from the host, as with offloading",
    ),
    (
        "nvlink_bytes_per_second",
        1e9,
        limit.NVLINK_GB_PER_SECOND,
        "NVLink carried {:.1f} GB/s",
        "traffic between GPUs",
    ),
)
_SERVER = re.compile(
    r"vllm|sglang|tritonserver|ollama|lmdeploy|text-generation|torchserve|uvicorn|gunicorn"
    r"|(?<![a-z])(api_)?serve[r]?(?![a-z])",
    re.IGNORECASE,
)


def activity_findings(
    gpus: Sequence[GpuTrace], works: Sequence[Work], command: str, is_in_step: bool
) -> Iterator[Finding]:
    """`is_in_step` says that the GPUs work on one thing, and so may wait for each other."""
    if _SERVER.search(command):
        is_long = (gpu for gpu in gpus if gpu.total.seconds >= limit.MIN_SECONDS)
        if low := [gpu for gpu in is_long if gpu.total.mean(WORK) < limit.STARVED_PERCENT]:
            yield _underused(low)
        return
    starved = [work for work in works if work.lasts(_is_starved)]
    if starved:
        yield _starved(starved)
    idle = [gpu for gpu in gpus if _is_idle(gpu) and all(gpu is not w.trace for w in starved)]
    if idle:
        yield _idle(idle)
    if stalled := [gpu for gpu in gpus if _has_stalled(gpu) and gpu not in idle]:
        yield _stalled(stalled)
    working = [work for work in works if work.trace not in idle]
    if is_in_step and (straggler := straggler_finding(working)):
        yield straggler
        return  # the others' kernels wait for it, on few SMs
    if waiting := [work for work in working if work not in starved and work.lasts(_waits)]:
        yield _waiting(waiting)
    if few := [work for work in works if work.lasts(_uses_few_sms)]:
        yield _busy("few_sms", few, BUSY_SMS, "only {:.0f}% of the SMs had work")
    if plain := [work for work in works if work not in few and work.lasts(_uses_no_tensor_cores)]:
        yield _busy("no_tensor_cores", plain, BUSY_TENSOR, "tensor activity was {:.1f}%")


def waiting_notes(works: Sequence[Work]) -> Iterator[str]:
    """Low utilization is no finding without a cause, but it should not pass in silence."""
    low = [work for work in works if work.trace.total.mean(WORK) < limit.WAITING_PERCENT]
    if waiting := [work for work in low if work.whole.mean(WORK) < limit.WAITING_PERCENT]:
        whole, names = Bucket(work.whole for work in waiting), gpu_names(gpus_at(waiting))
        cause = "The waiting was too slight or too uneven to name a cause."
        yield f"{names} worked only {whole.mean(USE):.0f}% of the time. {cause}"
    if late := [work for work in low if work not in waiting]:
        seconds = max(work.trace.total.seconds - work.whole.seconds for work in late)
        names = gpu_names(gpus_at(late))
        yield f"The job held {names} for {duration(seconds)} before and after the main work."


def _waits(part: Bucket) -> bool:
    return 0 < part.mean(WORK) < limit.STARVED_PERCENT


def _waiting(works: Sequence[Work]) -> Finding:
    whole = Bucket(work.whole for work in works)
    load = clause(", and the job's CPU was only {:.0f}% full.", whole.mean(CPU_LOAD))
    if not whole.mean(CPU_LOAD) < limit.CPU_FULL_PERCENT:
        load = "." if whole.has(CPU_LOAD) else ". How full the job's CPU was is not known."
    evidence = f"The GPU waited {100 - whole.mean(WORK):.0f}% of the time{load}"
    for name, unit, least, template, cause in _SIGNS_OF_WAITING:
        value = whole.mean(name) / unit
        meaning = f", which points to {cause}" if value >= least else ", which is little"
        evidence += clause(f" {template}{meaning}.", value)
    return Finding("waiting", gpus_at(works), evidence)


def _underused(gpus: Sequence[GpuTrace]) -> Finding:
    total = Bucket(gpu.total for gpu in gpus)
    evidence = (
        f"By its name this is a server. It worked {total.mean(WORK):.0f}% of the time, and likely"
        " waited for requests in the rest."
    )
    return Finding("underused", gpus_of(gpus), evidence)


def _is_starved(part: Bucket) -> bool:
    # A full core alone proves nothing: CUDA spins on one while it waits for a busy GPU.
    return _waits(part) and part.mean(CPU_LOAD) >= limit.CPU_FULL_PERCENT


def _starved(works: Sequence[Work]) -> Finding:
    whole = Bucket(work.whole for work in works)
    evidence = (
        f"The GPU waited {100 - whole.mean(USE):.0f}% of the time while the job's CPU was"
        f" {whole.mean(CPU_LOAD):.0f}% full ({whole.mean('cpu_percent') / 100:.1f} cores in use)."
    )
    return Finding("starved", gpus_at(works), evidence)


def _is_idle(gpu: GpuTrace) -> bool:
    is_long = gpu.total.seconds >= limit.MIN_SECONDS
    return is_long and gpu.total.share("is_idle") >= limit.IDLE_SHARE_PERCENT


def _idle(gpus: Sequence[GpuTrace]) -> Finding:
    total = Bucket(gpu.total for gpu in gpus)
    evidence = (
        f"No kernel ran in {total.share('is_idle'):.0f}% of the"
        f" {duration(total.seconds / len(gpus))} that the job held the GPU."
        + clause(" It kept up to {:.1f} GiB.", total.peak("job_memory_bytes") / 2**30)
        + clause(" Its CPU use was {:.1f} cores.", total.mean("cpu_percent") / 100)
    )
    return Finding("idle", gpus_of(gpus), evidence)


def _has_stalled(gpu: GpuTrace) -> bool:
    least = max(limit.STALL_SECONDS, gpu.total.seconds * limit.STALL_SHARE_PERCENT / 100)
    return gpu.stall[0] >= least


def _stalled(gpus: Sequence[GpuTrace]) -> Finding:
    seconds, since = max(gpu.stall for gpu in gpus)
    evidence = f"No kernel ran for {duration(seconds)} on end, from {duration(since)} into the run."
    return Finding("idle", gpus_of(gpus), evidence)


def _is_busy(part: Bucket) -> bool:
    return part.share("is_busy") >= limit.BUSY_SHARE_PERCENT


def _uses_few_sms(part: Bucket) -> bool:
    return _is_busy(part) and part.mean(BUSY_SMS) < limit.FEW_SMS_PERCENT


def _uses_no_tensor_cores(part: Bucket) -> bool:
    return _is_busy(part) and part.mean(BUSY_TENSOR) < limit.NO_TENSOR_PERCENT


def _busy(kind: str, works: Sequence[Work], name: str, template: str) -> Finding:
    whole = Bucket(work.whole for work in works)
    evidence = (
        f"At {whole.mean('busy_percent'):.0f}% utilization, {template.format(whole.mean(name))}."
    )
    return Finding(kind, gpus_at(works), evidence)
