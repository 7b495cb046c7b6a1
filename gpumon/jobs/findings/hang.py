"""Some of the job's GPUs were spinning, and its other GPUs were idle. See [hangs](#hangs).

With `--scrape`, also if a server's [tokens were frozen](inference.md#hangs) and no GPU worked.
"""

from collections.abc import Iterator, Sequence

from gpumon.jobs.evidence import clause
from gpumon.jobs.findings import Finding, JobFacts, Kind, needs
from gpumon.jobs.gpu_trace import MEMORY_USE, POWER, USE, Hang
from gpumon.model.formats import duration
from gpumon.model.gpus import Gpu, gpu_names

# A spinning GPU has at least this utilization
HANG_BUSY_PERCENT = 90
# A spinning GPU has at most this memory utilization
HANG_MEMORY_PERCENT = 1
# A spinning GPU's tensor activity, if known, is below this
HANG_TENSOR_PERCENT = 1
# A spinning GPU's power is below this share of its power at work
HANG_POWER_PERCENT = 75
# If its work had no memory traffic either, its power is below this share of its power at work
HANG_QUIET_POWER_PERCENT = 50
# A GPU's power at work is known once it has worked for this long
HANG_WORK_SECONDS = 10
# A GPU with no memory traffic at all always counts as spinning below this share of its power limit
HANG_LIMIT_PERCENT = 30
# Between `HANG_LIMIT_PERCENT` and this share of its power limit, such a GPU may spin or compute
HANG_DOUBT_LIMIT_PERCENT = 65
# With no power reading, a GPU may be spinning from this utilization on
HANG_DOUBT_BUSY_PERCENT = 99
# Its power stays within this share of its mean, or within half this share of its power at work
HANG_FLAT_PERCENT = 20
# The other GPUs' utilization is below this
HANG_IDLE_PERCENT = 5
# A GPU that the job has left counts as idle, if it stopped work within this time of the others
HANG_LEFT_SECONDS = 60
# A hang lasts at least this long
HANG_SECONDS = 300
# A hang that goes on until the job fails or is killed needs to last only this long
HANG_BEFORE_FAILURE_SECONDS = 30
# If it is not known how the job ended, a spin of this length at its end leaves a doubt
HANG_AT_END_SECONDS = 60
# Spinning leaves a doubt if it adds up to `HANG_SECONDS` and to this share of the held time
HANG_SPREAD_PERCENT = 10
# Frozen tokens no longer count if the server's page cannot be read for this long
HANG_UNKNOWN_SECONDS = 30


def is_hang(spin: Hang | None, is_server: bool, least_seconds: float = HANG_SECONDS) -> bool:
    """The daemon's alert and every verdict ask this. A server may spin while it has no requests."""
    if spin is None or spin.seconds < least_seconds:
        return False
    return spin.has_frozen_tokens or not is_server


def find(job: JobFacts) -> Iterator[Finding]:
    current, longest = _own(job, job.hangs.current), _own(job, job.hangs.longest)
    is_fatal = is_hang(current, job.is_server, HANG_BEFORE_FAILURE_SECONDS)
    # The short hang before a failure needs a GPU that spins: an idle one may wait for a compiler.
    frozen, longest_frozen = _own(job, job.hangs.frozen), job.hangs.longest_frozen
    if longest_frozen and is_hang(longest_frozen, job.is_server):
        yield hang_finding(longest_frozen)
    elif frozen and frozen.seconds >= HANG_BEFORE_FAILURE_SECONDS and job.ending.has_failed:
        yield hang_finding(frozen)
    elif current and is_fatal and job.ending.has_failed:
        yield hang_finding(current)
    elif longest and is_hang(longest, job.is_server):
        yield hang_finding(longest)


def doubts(job: JobFacts) -> Iterator[str]:
    current, longest = _own(job, job.hangs.current), _own(job, job.hangs.longest)
    possible = _own(job, job.hangs.longest_possible)
    if longest and longest.seconds >= HANG_SECONDS:
        yield f"{_spin_text(longest)} A server may wait like that. If it had requests, it hung."
    elif possible and possible.seconds >= HANG_SECONDS:
        yield (
            f"{_when(possible)}, {gpu_names(possible.watts)} ran a kernel all the time. The"
            " readings do not show whether that was work or a hang."
        )
    elif job.ending.exit_status is None and current and current.seconds >= HANG_AT_END_SECONDS:
        yield f"{_spin_text(current)} The samples end there, too early to call it a hang."
    elif not job.is_server and (spinning := _much_spinning(job)):
        yield (
            f"{gpu_names(spinning)} spun for up to {duration(max(spinning.values()))} in all, in"
            " short turns or while another GPU worked. That is waiting, or a hang of some ranks."
        )


def hang_finding(hang: Hang) -> Finding:
    """Names the smaller group: the spinning GPUs or the idle ones."""
    if hang.has_frozen_tokens:
        return Finding(KIND.name, hang.gpus, _frozen_text(hang))
    evidence, differing = _spin_text(hang), tuple(hang.watts)
    if len(hang.idle) > len(hang.watts):
        evidence += (
            f" {gpu_names(hang.idle)} did nothing, so look first at {_ranks(hang, differing)}."
        )
    elif hang.idle:
        differing = hang.idle
        evidence += f" The others may wait for {_ranks(hang, differing)}, which did nothing."
    return Finding(KIND.name, differing, evidence)


def _own(job: JobFacts, hang: Hang | None) -> Hang | None:
    """Returns None unless something shows that the job used a GPU that was spinning."""
    used = (trace.gpu for trace in job.gpus if trace.is_used_by_job)
    return hang if hang and not hang.watts.keys().isdisjoint(used) else None


def _much_spinning(job: JobFacts) -> dict[Gpu, float]:
    return {
        trace.gpu: seconds
        for trace in job.unshared
        if (seconds := job.hangs.spin_seconds.get(trace.gpu, 0))
        >= max(HANG_SECONDS, trace.total.seconds * HANG_SPREAD_PERCENT / 100)
    }


def _when(hang: Hang) -> str:
    return f"For {duration(hang.seconds)}, from {duration(max(0, hang.since))} into the job"


def _spin_text(hang: Hang) -> str:
    watts = sum(hang.watts.values()) / len(hang.watts)
    at_work = clause(", against {:.0f} W at work", hang.work_watts)
    return (
        f"{_when(hang)}, {gpu_names(hang.watts)} ran a kernel all the time, with no memory traffic"
        f" and at a flat {watts:.0f} W{at_work}."
    )


def _frozen_text(hang: Hang) -> str:
    groups = (
        (hang.watts, "ran a kernel all the time, with no sign of work"),
        (hang.idle, "did nothing"),
    )
    what = ", and ".join(f"{gpu_names(gpus)} {text}" for gpus, text in groups if gpus)
    return f"{_when(hang)}, the server had requests running, but reported no new token. {what}."


def _ranks(hang: Hang, gpus: Sequence[Gpu]) -> str:
    if not all(gpu in hang.ranks for gpu in gpus):
        return gpu_names(gpus)
    return " and ".join(f"rank {hang.ranks[gpu]} on {gpu_names([gpu])}" for gpu in gpus)


KIND: Kind = Kind(
    name="hang",
    order=110,
    title="Likely a hang",
    advice="Run again with gpumon run --profile, which compares the ranks' stacks, and with"
    " NCCL_DEBUG=INFO. One rank may have skipped a collective, or died.",
    profiled_advice="Run again with NCCL_DEBUG=INFO. One rank may have skipped a collective, or"
    " died.",
    find=find,
    hides_needs=True,
    readings=(MEMORY_USE, POWER, "power_limit_watts"),
    can_judge=needs(USE, MEMORY_USE, POWER),
    doubts=doubts,
    is_about_activity=True,
    # A hang would also look like every other kind of poor use.
    explains_activity=lambda job: job.has(KIND),
    subject="hangs",
)
