"""The job was [idle](terms.md) nearly all the time, or for one long stall after its first work."""

from collections.abc import Iterator

from gpumon.jobs.evidence import clause, gib_clause
from gpumon.jobs.findings import Finding, JobFacts, Kind, starved
from gpumon.jobs.gpu_trace import JOB_MEMORY, GpuTrace, gpus_of, total_of
from gpumon.jobs.work import MIN_SECONDS, Work
from gpumon.model.formats import duration
from gpumon.model.states import IDLE_SHARE_PERCENT

# The least idle share of the held time
# The least length of a stall
STALL_SECONDS = 600
# A stall also takes at least this share of the held time
STALL_SHARE_PERCENT = 20


def is_mostly_idle(gpu: GpuTrace) -> bool:
    return gpu.total.share("is_idle") >= IDLE_SHARE_PERCENT


def active_works(job: JobFacts) -> list[Work]:
    """Returns the working times of the GPUs that are not reported as idle nearly all the time."""
    return [work for work in job.works if not _is_idle(work.trace, job)]


def find(job: JobFacts) -> Iterator[Finding]:
    if idle := [gpu for gpu in job.unshared if _is_idle(gpu, job)]:
        total = total_of(idle)
        evidence = (
            f"No kernel ran in {total.share('is_idle'):.0f}% of the"
            f" {duration(total.seconds / len(idle))} that the job held the GPU."
            + gib_clause(" It kept up to {} GiB.", total.peak(JOB_MEMORY))
            + clause(" Its CPU use was {:.1f} cores.", total.mean("cpu_percent") / 100)
        )
        yield Finding(KIND.name, gpus_of(idle), evidence)
    if stalled := [gpu for gpu in job.unshared if _has_stalled(gpu) and gpu not in idle]:
        length, start = map(duration, max(gpu.longest_stall for gpu in stalled))
        evidence = f"No kernel ran for {length} on end, from {start} into the run."
        yield Finding(KIND.name, gpus_of(stalled), evidence)


def _is_idle(gpu: GpuTrace, job: JobFacts) -> bool:
    is_long = gpu.total.seconds >= MIN_SECONDS
    return is_long and is_mostly_idle(gpu) and gpu.gpu not in job.gpus_with(starved.KIND)


def _has_stalled(gpu: GpuTrace) -> bool:
    least = max(STALL_SECONDS, gpu.total.seconds * STALL_SHARE_PERCENT / 100)
    return gpu.longest_stall[0] >= least


KIND = Kind(
    name="idle",
    order=140,
    title="Held but idle",
    advice="Check that the model and the data are on the GPU, and that the job does not hang. Do"
    " long CPU work before taking the GPU, and hide spare GPUs with CUDA_VISIBLE_DEVICES.",
    find=find,
    is_about_activity=True,
)
