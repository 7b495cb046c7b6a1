"""At least half of the job's GPUs were spinning, and its other GPUs were idle. A spinning GPU runs
a kernel all the time, with no memory traffic and at a low, flat power. The finding names the idle
GPUs, if there are any. An endless loop of tiny kernels looks the same.
"""

from collections.abc import Iterator, Mapping

from gpumon.jobs.findings import Finding, JobFacts, Kind
from gpumon.jobs.gpu_trace import TENSOR, USE, Hang
from gpumon.model.formats import duration
from gpumon.model.gpus import Gpu, gpu_names
from gpumon.model.points import Fields

# The least utilization of a spinning GPU
HANG_BUSY_PERCENT = 95
# Its memory utilization is at most this
HANG_MEMORY_PERCENT = 1
# Its tensor activity, if known, is below this
HANG_TENSOR_PERCENT = 1
# Its power is below this share of the limit
HANG_POWER_PERCENT = 30
# Its power stays within this share of the first value
HANG_FLAT_PERCENT = 20
# The least length of a hang
HANG_SECONDS = 300
# The least length of a hang that lasts until the job fails or is killed
HANG_BEFORE_FAILURE_SECONDS = 30


def is_spinning(gpu: Fields) -> bool:
    """Returns whether one sample of a GPU looks like a kernel that waits in a collective."""
    return bool(
        gpu.get(USE, 0) >= HANG_BUSY_PERCENT
        and gpu.keys() >= {"memory_utilization_percent", "power_watts", "power_limit_watts"}
        and gpu["memory_utilization_percent"] <= HANG_MEMORY_PERCENT
        and gpu["power_watts"] < gpu["power_limit_watts"] * HANG_POWER_PERCENT / 100
        and gpu.get(TENSOR, 0) < HANG_TENSOR_PERCENT
    )


class HangDetector:
    """Follows one job sample by sample, so that the daemon can report a hang while it lasts."""

    def __init__(self) -> None:
        self.current: Hang | None = None
        self.longest: Hang | None = None

    def add(self, elapsed: float, seconds: float, gpus: Mapping[Gpu, Fields]) -> None:
        """Takes the readings of all the GPUs that the job holds."""
        watts = {
            gpu: values["spin_watts"] for gpu, values in gpus.items() if "spin_watts" in values
        }
        hang, self.current = self.current, None
        if 2 * len(watts) < len(gpus):
            return
        others = {gpu: values for gpu, values in gpus.items() if gpu not in watts}
        # While one rank works, for example on a checkpoint, it is normal that the others wait.
        if not all(values.get("is_idle") for values in others.values()):
            return
        if not hang or not _is_flat(hang.watts, watts):
            hang = Hang(0, elapsed - seconds, watts, {})
        ranks = {gpu: values.get("job_rank") for gpu, values in others.items()}
        self.current = hang._replace(seconds=hang.seconds + seconds, idle_ranks=ranks)
        if not self.longest or self.current.seconds >= self.longest.seconds:
            self.longest = self.current


def find(job: JobFacts) -> Iterator[Finding]:
    current, longest = job.current_hang, job.longest_hang
    if not job.unshared:
        return
    if job.ending.has_failed and current and current.seconds >= HANG_BEFORE_FAILURE_SECONDS:
        yield hang_finding(current)
    elif longest and longest.seconds >= HANG_SECONDS:
        yield hang_finding(longest)


def hang_finding(hang: Hang) -> Finding:
    watts = sum(hang.watts.values()) / len(hang.watts)
    evidence = (
        f"For {duration(hang.seconds)}, from {duration(max(0, hang.since))} into the job,"
        f" {gpu_names(hang.watts)} ran a kernel all the time, with no memory traffic and at a"
        f" flat {watts:.0f} W."
    )
    for gpu, rank in hang.idle_ranks.items():
        name = gpu_names([gpu]) if rank is None else f"Rank {rank}, on {gpu_names([gpu])},"
        evidence += f" {name} did nothing, so the others may wait for it."
    return Finding(KIND.name, tuple(hang.idle_ranks or hang.watts), evidence)


def _is_flat(first: Mapping[Gpu, float], now: Mapping[Gpu, float]) -> bool:
    return first.keys() == now.keys() and all(
        abs(now[gpu] - watts) <= watts * HANG_FLAT_PERCENT / 100 for gpu, watts in first.items()
    )


KIND: Kind = Kind(
    name="hang",
    order=110,
    title="Likely a hang",
    advice="Compare the ranks' stacks with py-spy dump, and run again with NCCL_DEBUG=INFO. One"
    " rank may have skipped a collective, or died.",
    find=find,
    hides_needs=True,
    readings=("memory_utilization_percent",),
    is_about_activity=True,
    # A hang would also look like every other kind of poor use.
    explains_activity=lambda job: job.has(KIND),
)
