"""The GPU waited while the job's CPU was full. The CPU is full if one process had a core or waited
for a core all the time, or if all processes together filled the cores that the job may use. The
evidence says whether [more cores would help](resources.md#advice).
"""

from collections.abc import Iterator

from gpumon.jobs.evidence import lost_clause
from gpumon.jobs.findings import Finding, JobFacts, Kind
from gpumon.jobs.gpu_trace import CPU_LOAD, USE, WORK
from gpumon.jobs.resource_limits import (
    cores_sentence,
    crowded_clause,
    io_sentence,
    is_short_of_cores,
    waits_for_io,
)
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.work import gpus_at, whole_of
from gpumon.model.resources import Resources

# Below this mean utilization a GPU counts as waiting, also for `waiting` and `underused`
STARVED_PERCENT = 50
# The CPU is at least this full
CPU_FULL_PERCENT = 80
# A job that used fewer cores than this, and did not wait for one, is not starved
ASLEEP_CORES = 0.02


def is_waiting(part: Bucket) -> bool:
    return 0 < part.mean(WORK) < STARVED_PERCENT


def find(job: JobFacts) -> Iterator[Finding]:
    # The daemon's samples show single processes, and miss many workers that share a few cores.
    condition = is_waiting if is_short_of_cores(job.resources) else _is_starved
    if starved := [work for work in job.works if work.mostly(condition)]:
        if _is_asleep(whole := whole_of(starved), job.resources):
            return
        evidence = _evidence(whole, job.resources)
        evidence += lost_clause(work.trace for work in starved)
        yield Finding(KIND.name, gpus_at(starved), evidence)


def _evidence(whole: Bucket, used: Resources | None) -> str:
    evidence = f"The GPU waited {100 - whole.mean(USE):.0f}% of the time while the job's CPU was"
    load, cores = whole.mean(CPU_LOAD), whole.mean("cpu_percent") / 100
    if not (about_cores := cores_sentence(used, cores)):
        return f"{evidence} {load:.0f}% full ({cores:.1f} cores in use)."
    evidence += f" {load:.0f}% full." if load >= CPU_FULL_PERCENT else " full."
    return evidence + about_cores + (io_sentence(used) if used and waits_for_io(used) else "")


def _is_asleep(whole: Bucket, used: Resources | None) -> bool:
    """The daemon takes a full host for a full CPU. That says nothing of a job that wants no CPU."""
    if not used or used.cpu_cores_used is None or is_short_of_cores(used) or crowded_clause(used):
        return False
    return max(used.cpu_cores_used, whole.mean("cpu_percent") / 100) < ASLEEP_CORES


def _is_starved(part: Bucket) -> bool:
    # A full core alone proves nothing, because CUDA spins on a core while it waits for a busy GPU.
    return is_waiting(part) and part.mean(CPU_LOAD) >= CPU_FULL_PERCENT


_ADVICE = (
    "Use more loader workers or cores, prepare the data ahead of time or on the GPU, or use larger"
    " batches."
)
KIND = Kind(
    name="starved",
    order=130,
    title="Starved of input",
    advice=f"{_ADVICE} gpumon run --profile names the line of code that the GPU waits for.",
    profiled_advice=_ADVICE,
    find=find,
    is_about_activity=True,
)
