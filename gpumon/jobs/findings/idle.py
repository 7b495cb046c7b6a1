"""The job was [idle](terms.md) nearly all the time, for one long stall after its first work, or for
much of its time in any number of pauses. The evidence gives the GPU-hours lost. Many short pauses
in which the GPU is `starved` or `waiting` are left to those kinds, which then give the hours.
"""

from collections.abc import Iterator, Sequence

from gpumon.jobs.evidence import clause, gib_clause, lost_clause
from gpumon.jobs.findings import Finding, JobFacts, Kind, needs, starved
from gpumon.jobs.gpu_trace import JOB_MEMORY, USE, WORK, GpuTrace, gpus_of, total_of
from gpumon.jobs.in_step import PAUSE_SECONDS
from gpumon.jobs.work import MIN_SECONDS, Work
from gpumon.model.formats import duration
from gpumon.model.states import IDLE_SHARE_PERCENT

# A stall lasts at least this long
STALL_SECONDS = 600
# A stall also takes at least this share of the held time
STALL_SHARE_PERCENT = 20
# Idle time in any number of pauses counts from this share on, if it adds up to `STALL_SECONDS`
MUCH_IDLE_PERCENT = 40
# Idle time counts from this lower share on, if it adds up to `LONG_IDLE_SECONDS`
LONG_IDLE_PERCENT = 25
# `LONG_IDLE_PERCENT` applies from this much idle time on
LONG_IDLE_SECONDS = 1800


def is_mostly_idle(gpu: GpuTrace) -> bool:
    return gpu.total.share("is_idle") >= IDLE_SHARE_PERCENT


def active_works(job: JobFacts) -> list[Work]:
    """Returns the working times of the GPUs that are not reported as idle nearly all the time."""
    return [work for work in job.works if not _is_idle(work.trace, job)]


def explains_low_use(work: Work, job: JobFacts) -> bool:
    """Returns whether the GPU is reported as idle, and was well used outside its pauses."""
    least = starved.STARVED_PERCENT * (1 - work.whole.mean("is_idle"))
    return work.trace.gpu in job.gpus_with(KIND) and work.whole.mean(WORK) >= least


def find(job: JobFacts) -> Iterator[Finding]:
    if idle := [gpu for gpu in job.unshared if _is_idle(gpu, job)]:
        total = total_of(idle)
        evidence = (
            f"No kernel ran in {total.share('is_idle'):.0f}% of the"
            f" {duration(total.seconds / len(idle))} that the job held the GPU."
            + gib_clause(" It kept up to {} GiB.", total.peak(JOB_MEMORY))
            + clause(" Its CPU use was {:.1f} cores.", total.mean("cpu_percent") / 100)
        )
        yield Finding(KIND.name, gpus_of(idle), evidence + lost_clause(idle))
    others = [gpu for gpu in job.unshared if gpu not in idle]
    if stalled := [gpu for gpu in others if _has_stalled(gpu)]:
        length, start = map(duration, max(gpu.longest_stall for gpu in stalled))
        evidence = f"No kernel ran for {length} on end, from {start} into the run."
        yield Finding(KIND.name, gpus_of(stalled), evidence + lost_clause(stalled))
    others = [gpu for gpu in others if gpu not in stalled and _is_much_idle(gpu)]
    if paused := [gpu for gpu in others if not _waits_in_each_step(gpu, job)]:
        yield Finding(KIND.name, gpus_of(paused), _sum_evidence(paused))


def _is_idle(gpu: GpuTrace, job: JobFacts) -> bool:
    is_long = gpu.total.seconds >= MIN_SECONDS
    return is_long and is_mostly_idle(gpu) and gpu.gpu not in job.gpus_with(starved.KIND)


def _has_stalled(gpu: GpuTrace) -> bool:
    least = max(STALL_SECONDS, gpu.total.seconds * STALL_SHARE_PERCENT / 100)
    return gpu.longest_stall[0] >= least


def _is_much_idle(gpu: GpuTrace) -> bool:
    if not gpu.idle_seconds >= STALL_SECONDS:  # an unknown time is NaN
        return False
    least = LONG_IDLE_PERCENT if gpu.idle_seconds >= LONG_IDLE_SECONDS else MUCH_IDLE_PERCENT
    return 100 * gpu.idle_seconds / gpu.total.seconds >= least


def _waits_in_each_step(gpu: GpuTrace, job: JobFacts) -> bool:
    has_short_pauses = gpu.total.seconds_with("is_idle") <= gpu.pauses * PAUSE_SECONDS
    works = (work for work in job.works if work.trace is gpu)
    return has_short_pauses and any(work.mostly(starved.is_waiting) for work in works)


def _sum_evidence(gpus: Sequence[GpuTrace]) -> str:
    idle = sum(gpu.idle_seconds for gpu in gpus) / len(gpus)
    held = total_of(gpus).seconds / len(gpus)
    return (
        f"No kernel ran for {duration(idle)} of the {duration(held)} that the job held the GPU."
        + lost_clause(gpus)
    )


KIND: Kind = Kind(
    name="idle",
    order=140,
    title="Held but idle",
    advice="Check that the model and the data are on the GPU, and that the job does not hang. Do"
    " long CPU work before taking the GPU, and hide spare GPUs with CUDA_VISIBLE_DEVICES.",
    find=find,
    can_judge=needs(USE),
    is_about_activity=True,
    subject="idle time",
)
