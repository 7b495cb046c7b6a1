"""Findings about how a job used its GPUs. They need a run that is long enough to judge."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpumon.jobs import thresholds as limit
from gpumon.jobs.findings import Finding, clause
from gpumon.jobs.timeline import Stretch
from gpumon.jobs.trace import GpuTrace, gpus_of
from gpumon.model.formats import duration
from gpumon.model.gpus import Gpu, gpu_names

USE, SMS, TENSOR = "utilization_percent", "sm_active_percent", "tensor_active_percent"
WORK = "work_percent"  # video included
BUSY_SMS, BUSY_TENSOR = "busy_sm_percent", "busy_tensor_percent"
BUSY_CLOCK, CPU_LOAD = "busy_clock_mhz", "cpu_load_percent"


class Work(NamedTuple):
    """A GPU from its first real work to its last, which leaves out loading and a final save."""

    trace: GpuTrace
    parts: list[Stretch]
    whole: Stretch

    def lasts(self, holds: Callable[[Stretch], bool]) -> bool:
        return _lasting([holds(part) for part in self.parts])


def work_of(gpu: GpuTrace) -> Work | None:
    """None if it is too short to judge."""
    busy = [bucket for bucket in gpu.timeline.buckets if bucket.mean("is_idle") < 1]
    if not busy:
        return None
    usual = sorted(bucket.mean(WORK) for bucket in busy)[len(busy) * 3 // 4]
    warm = [bucket for bucket in busy if bucket.mean(WORK) >= usual * limit.WARM_PERCENT / 100]
    parts = gpu.timeline.parts(warm[0].first, warm[-1].last, limit.PARTS)
    whole = Stretch(parts)
    return Work(gpu, parts, whole) if whole.seconds >= limit.MIN_SECONDS else None


def activity_findings(gpus: Sequence[GpuTrace], works: Sequence[Work]) -> Iterator[Finding]:
    starved = [work for work in works if work.lasts(_is_starved)]
    if starved:
        yield _starved(starved)
    idle = [gpu for gpu in gpus if _is_idle(gpu) and all(gpu is not w.trace for w in starved)]
    if idle:
        yield _idle(idle)
    if stalled := [gpu for gpu in gpus if _has_stalled(gpu) and gpu not in idle]:
        yield _stalled(stalled)
    if straggler := _straggler([work for work in works if work.trace not in idle]):
        yield straggler
        return  # the others' kernels wait for it, on few SMs
    if few := [work for work in works if work.lasts(_uses_few_sms)]:
        yield _busy("few_sms", few, BUSY_SMS, "only {:.0f}% of the SMs had work")
    if plain := [work for work in works if work not in few and work.lasts(_uses_no_tensor_cores)]:
        yield _busy("no_tensor_cores", plain, BUSY_TENSOR, "tensor activity was {:.1f}%")


def waiting_notes(works: Sequence[Work]) -> Iterator[str]:
    """Low utilization is no finding without a cause, but it should not pass in silence."""
    low = [work for work in works if work.trace.total.mean(WORK) < limit.WAITING_PERCENT]
    if waiting := [work for work in low if work.whole.mean(WORK) < limit.WAITING_PERCENT]:
        whole, names = Stretch(work.whole for work in waiting), gpu_names(_gpus(waiting))
        cause = "The waiting was too slight or too uneven to name a cause."
        if whole.mean(CPU_LOAD) < limit.CPU_FULL_PERCENT:
            cause = "The job's CPU was not full: it may wait for a disk, the network or requests."
        yield f"{names} worked only {whole.mean(USE):.0f}% of the time. {cause}"
    if late := [work for work in low if work not in waiting]:
        seconds = max(work.trace.total.seconds - work.whole.seconds for work in late)
        names = gpu_names(_gpus(late))
        yield f"The job held {names} for {duration(seconds)} before and after the main work."


def _lasting(held: list[bool]) -> bool:
    """A long warm-up does not reach the last part, and a pause does not fill most of them."""
    return held[-1] and sum(held) >= limit.LASTING_PARTS


def _gpus(works: Sequence[Work]) -> tuple[Gpu, ...]:
    return gpus_of(work.trace for work in works)


def _is_starved(part: Stretch) -> bool:
    # A full core alone proves nothing: CUDA spins on one while it waits for a busy GPU.
    waits = 0 < part.mean(WORK) < limit.STARVED_PERCENT
    return waits and part.mean(CPU_LOAD) >= limit.CPU_FULL_PERCENT


def _starved(works: Sequence[Work]) -> Finding:
    whole = Stretch(work.whole for work in works)
    evidence = (
        f"The GPU waited {100 - whole.mean(USE):.0f}% of the time while the job's CPU was"
        f" {whole.mean(CPU_LOAD):.0f}% full ({whole.mean('cpu_percent') / 100:.1f} cores in use)."
    )
    return Finding("starved", _gpus(works), evidence)


def _is_idle(gpu: GpuTrace) -> bool:
    is_long = gpu.total.seconds >= limit.MIN_SECONDS
    return is_long and gpu.total.share("is_idle") >= limit.IDLE_SHARE_PERCENT


def _idle(gpus: Sequence[GpuTrace]) -> Finding:
    total = Stretch(gpu.total for gpu in gpus)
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


def _straggler(works: Sequence[Work]) -> Finding | None:
    if len(works) < 2:
        return None
    first, last = max(w.whole.first for w in works), min(w.whole.last for w in works)
    together = {work.trace: work.trace.timeline.parts(first, last, limit.PARTS) for work in works}
    if min(Stretch(parts).seconds for parts in together.values()) < limit.MIN_SECONDS:
        return None
    # A rank that lacks input runs less than the rest; one with more work runs while they wait.
    signs = [(USE, "Its utilization was {:.0f}%, the others' {:.0f}%.", _is_behind)]
    if len({gpu.model for gpu in gpus_of(together)}) == 1:
        signs += [
            (BUSY_CLOCK, "Its SM clock was {:.0f} MHz, the others' {:.0f} MHz.", _is_slower),
            (USE, "It worked {:.0f}% of the time, the others only {:.0f}%.", _is_ahead),
            (BUSY_SMS, "It kept {:.0f}% of its SMs at work, the others only {:.0f}%.", _is_ahead),
        ]
    for name, template, stands_out in signs:
        for gpu, own in together.items():
            rest = [parts for other, parts in together.items() if other is not gpu]
            if _lasting(
                [all(stands_out(p, other[n], name) for other in rest) for n, p in enumerate(own)]
            ):
                others = Stretch(part for parts in rest for part in parts)
                evidence = template.format(Stretch(own).mean(name), others.mean(name))
                return Finding("straggler", gpus_of([gpu]), evidence)
    return None


def _is_behind(own: Stretch, other: Stretch, name: str) -> bool:
    return other.mean(name) - own.mean(name) >= limit.STRAGGLER_POINTS


def _is_ahead(own: Stretch, other: Stretch, name: str) -> bool:
    return _is_behind(other, own, name)


def _is_slower(own: Stretch, other: Stretch, name: str) -> bool:
    return own.mean(name) < other.mean(name) * limit.STRAGGLER_CLOCK_PERCENT / 100


def _is_busy(part: Stretch) -> bool:
    return part.share("is_busy") >= limit.BUSY_SHARE_PERCENT


def _uses_few_sms(part: Stretch) -> bool:
    return _is_busy(part) and part.mean(BUSY_SMS) < limit.FEW_SMS_PERCENT


def _uses_no_tensor_cores(part: Stretch) -> bool:
    return _is_busy(part) and part.mean(BUSY_TENSOR) < limit.NO_TENSOR_PERCENT


def _busy(kind: str, works: Sequence[Work], name: str, template: str) -> Finding:
    whole = Stretch(work.whole for work in works)
    evidence = (
        f"At {whole.mean('busy_percent'):.0f}% utilization, {template.format(whole.mean(name))}."
    )
    return Finding(kind, _gpus(works), evidence)
