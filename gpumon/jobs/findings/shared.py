"""Another user's processes took part of the GPU. The job's activity there is then not judged."""

from collections.abc import Iterator

from gpumon.jobs.evidence import clause, gib_clause, share_of_time
from gpumon.jobs.findings import Finding, JobFacts, Kind
from gpumon.jobs.gpu_trace import GpuTrace, gpus_of, total_of
from gpumon.model.gpus import gpu_names

# Other users have at least this utilization, or this share of the GPU's memory
OTHERS_USE_PERCENT = 10
# Other users have that much for at least this share of the held time
SHARED_SHARE_PERCENT = 20


def is_shared(gpu: GpuTrace) -> bool:
    return gpu.total.share("is_shared") >= SHARED_SHARE_PERCENT


def find(job: JobFacts) -> Iterator[Finding]:
    if shared := [gpu for gpu in job.gpus if is_shared(gpu)]:
        total = total_of(shared)
        others = sorted({other for gpu in shared for other in gpu.others})
        names = ", ".join(f"{user} ({command})" for user, command in others)
        evidence = (
            f"Also on the GPU {share_of_time(total, 'is_shared')}: {names}."
            + gib_clause(" They held up to {} GiB.", total.peak("others_memory_bytes"))
            + clause(" Their utilization was {:.0f}%.", total.mean("others_percent"))
        )
        yield Finding(KIND.name, gpus_of(shared), evidence)


def notes(job: JobFacts) -> Iterator[str]:
    least = SHARED_SHARE_PERCENT / 100
    if gpus := gpus_of(g for g in job.gpus if g.own_user_seconds >= least * g.total.seconds):
        yield f"Another process of yours used {gpu_names(gpus)} too; the readings include it."


KIND = Kind(
    name="shared",
    order=100,
    title="Shared with another user",
    advice="Take a free GPU: gpumon top shows them. Utilization and energy here include the"
    " other's work.",
    find=find,
    notes=notes,
    notes_order=43,
)
