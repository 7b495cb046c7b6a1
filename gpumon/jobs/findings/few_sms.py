"""The GPU was busy, but few of its SMs had work."""

from collections.abc import Iterator

from gpumon.jobs.findings import Finding, JobFacts, Kind, needs
from gpumon.jobs.gpu_trace import BUSY_SMS, SMS, USE
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.work import gpus_at, whole_of

# The GPU is busy for at least this share of the time, also for `no_tensor_cores`
BUSY_SHARE_PERCENT = 50
# In the busy samples, SM activity is below this
FEW_SMS_PERCENT = 30


def is_often_busy(part: Bucket) -> bool:
    return part.share("is_busy") >= BUSY_SHARE_PERCENT


def find(job: JobFacts) -> Iterator[Finding]:
    if works := [work for work in job.works if work.mostly(_uses_few_sms)]:
        whole = whole_of(works)
        evidence = (
            f"At {whole.mean('busy_percent'):.0f}% utilization, only {whole.mean(BUSY_SMS):.0f}% of"
            " the SMs had work."
        )
        yield Finding(KIND.name, gpus_at(works), evidence)


def _uses_few_sms(part: Bucket) -> bool:
    return part.mean(BUSY_SMS) < FEW_SMS_PERCENT and is_often_busy(part)


KIND = Kind(
    name="few_sms",
    order=170,
    title="Busy, but on few SMs",
    advice="Kernels are too small to fill the GPU, or wait for other GPUs. Use larger batches, or"
    " fuse kernels with torch.compile.",
    find=find,
    is_about_activity=True,
    can_judge=needs(USE, SMS),
    subject="SM use",
)
