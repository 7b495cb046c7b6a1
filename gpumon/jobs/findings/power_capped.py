"""The power limit cost the GPU much of its clock. A healthy H200 stays at its limit in a matmul
loop, at 75% of its top clock: that gets only a note.
"""

from collections.abc import Iterator, Sequence

from gpumon.jobs.evidence import clause, clock_clause, share_of_time
from gpumon.jobs.findings import Finding, JobFacts, Kind
from gpumon.jobs.gpu_trace import GpuTrace, gpus_of, total_of
from gpumon.jobs.timeline import Bucket
from gpumon.model.gpus import gpu_names

# The GPU is at its power limit for at least this share of the held time
CAPPED_SHARE_PERCENT = 25
# At the power limit, the SM clock is below this share of the top clock
CAPPED_CLOCK_PERCENT = 55
# With no throttle flag, as in many logs, a GPU is at its limit from this share of the limit on
AT_LIMIT_PERCENT = 98


def find(job: JobFacts) -> Iterator[Finding]:
    if capped := [gpu for gpu in job.gpus if _is_capped(gpu)]:
        yield Finding(KIND.name, gpus_of(capped), _evidence(capped))


def notes(job: JobFacts) -> Iterator[str]:
    if mild := [gpu for gpu in job.gpus if gpu.total.mean("is_capped") > 0 and not _is_capped(gpu)]:
        is_known = all(_can_judge(gpu.total) for gpu in mild)
        meaning = "That is usual under a heavy load." if is_known else "Its cost is not known."
        yield f"{gpu_names(gpus_of(mild))}: {_evidence(mild)} {meaning}"


def _can_judge(total: Bucket) -> bool:
    has_clocks = total.has("capped_clock_mhz") and total.has("sm_clock_max_mhz")
    return has_clocks or total.share("is_capped") < CAPPED_SHARE_PERCENT


def _is_capped(gpu: GpuTrace) -> bool:
    # The clock's threshold is low because a real server that ran at 62 % of its top clock lost
    # only 2 % of its throughput.
    total = gpu.total
    return total.share("is_capped") >= CAPPED_SHARE_PERCENT and (
        total.mean("capped_clock_mhz") < total.mean("sm_clock_max_mhz") * CAPPED_CLOCK_PERCENT / 100
    )


def _evidence(gpus: Sequence[GpuTrace]) -> str:
    total = total_of(gpus)
    watts = clause(" of {:.0f} W", total.mean("power_limit_watts"))
    clock = clock_clause(total, "capped_clock_mhz")
    return f"At the power limit{watts} {share_of_time(total, 'is_capped')}{clock}."


KIND = Kind(
    name="power_capped",
    order=90,
    title="Power-capped",
    advice="A lower clock does not always cost as much speed: measure a step. Compare the limit"
    " with the default in nvidia-smi -q -d POWER. An administrator can raise it with -pl.",
    find=find,
    readings=("power_limit_watts",),
    notes=notes,
    notes_order=30,
    can_judge=_can_judge,
    subject="power capping",
)
