"""Holds what one job did on one GPU, and the records of what happened to its GPUs."""

from collections.abc import Iterable
from typing import NamedTuple

from gpumon.accounting.amounts import Amounts
from gpumon.jobs.timeline import Bucket, Timeline, none_if_nan
from gpumon.model.gpus import Gpu, gpu_of
from gpumon.model.points import Fields, Point
from gpumon.model.states import Health

# With no process list, more memory than this counts as a use of the GPU, or as a change of use
MEMORY_MOVED_MIB = 64

# The names of the readings in a timeline that several rules use. See `readings.py`.
USE, SMS, TENSOR = "utilization_percent", "sm_active_percent", "tensor_active_percent"
WORK = "work_percent"  # of the busiest engine, so video counts too
BUSY_SMS, BUSY_TENSOR, BUSY_CLOCK = "busy_sm_percent", "busy_tensor_percent", "busy_clock_mhz"
POWER, MEMORY_USE = "power_watts", "memory_utilization_percent"
CPU_LOAD = "cpu_load_percent"
JOB_MEMORY, TOTAL_MEMORY = "job_memory_bytes", "memory_total_bytes"
MEMORY_FULL = "memory_full_percent"


class GpuFault(NamedTuple):
    """The first event of a fault, and how often the same fault came again."""

    first: Point
    repeats: int

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """The GPU that the fault hit. The tuple is empty for a fault of the whole machine."""
        return (gpu_of(self.first.tags),) if self.first.tag("gpu") else ()


class WorstHealth(NamedTuple):
    """A GPU's health at the first sample in which it was at its worst."""

    health: Health
    reason: str
    codes: list[str]


class Hang(NamedTuple):
    """A time in which a job's GPUs were spinning, or in which its server's tokens were frozen."""

    seconds: float
    since: float  # seconds into the job
    watts: dict[Gpu, float]  # the mean power of each spinning GPU
    work_watts: float  # their mean power at work before that, or NaN
    idle: tuple[Gpu, ...]  # the job's other GPUs
    ranks: dict[Gpu, int]  # of the GPUs whose rank is known
    has_frozen_tokens: bool = False  # then all its GPUs may be idle, and `watts` is of one sample

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return (*self.watts, *self.idle)


class Hangs(NamedTuple):
    """A job's times of spinning, of any length."""

    current: Hang | None
    longest: Hang | None
    longest_possible: Hang | None  # it includes samples that cannot tell spinning from work
    spin_seconds: dict[Gpu, float]  # in all
    frozen: Hang | None = None  # these two have frozen tokens
    longest_frozen: Hang | None = None


class GpuTrace:
    """The readings of one GPU, over the time in which the job held it."""

    def __init__(self, gpu: Gpu, interval: float, is_attributed: bool, max_buckets: int) -> None:
        self.gpu = gpu
        self.is_attributed = is_attributed  # false if the driver does not name the GPU's processes
        self.memory_moved = False
        self.mig_instance: int | None = None
        self.timeline = Timeline(interval, max_buckets)
        self.seconds_by_utilization: dict[int, float] = {}
        self.others: set[tuple[str, str]] = set()  # the user and command of others' processes
        self.own_user_seconds = 0.0  # in which the job's user had other work on this GPU
        self.joules: float | None = None
        self.is_energy_estimated = False
        self.booked: Amounts | None = None  # the job's share, by the ledger
        self.booked_until: dict[int, Amounts] = {}  # of that, before the times of new prices
        self._interval = interval
        self.longest_stall = (0.0, 0.0)  # the length and start of the longest idle time after work
        self.pauses = 0  # the number of idle times after work
        self._worked_at: float | None = None
        self._stall_seconds = 0.0
        self._total: Bucket | None = None

    @property
    def total(self) -> Bucket:
        self._total = self._total or Bucket(self.timeline.buckets)
        return self._total

    @property
    def is_used_by_job(self) -> bool:
        """Whether anything shows that the job used this GPU, and not only that it could."""
        return self.is_attributed or self.memory_moved

    @property
    def idle_seconds(self) -> float:
        """The ledger's idle share counts first: a stored mean hides the pauses within it."""
        if (booked := self.booked) and booked.seconds and booked.idle is not None:
            return self.total.seconds * booked.idle / booked.seconds
        return self.total.seconds_with("is_idle")

    @property
    def seconds_without_utilization(self) -> float:
        return self.total.seconds - sum(self.seconds_by_utilization.values())

    @property
    def edge_seconds(self) -> float:
        """A stored job has no readings of its own in its first and its last step."""
        return 2 * self._interval

    @property
    def amounts(self) -> Amounts:
        """The job's share of the GPU, or the whole board's amounts if no ledger tells it."""
        idle_seconds = none_if_nan(self.total.seconds_with("is_idle"))
        return self.booked or Amounts(self.total.seconds, idle_seconds, self.joules)

    @property
    def board_amounts(self) -> Amounts:
        """The whole board's time and energy while the job held it. Both come from the readings."""
        share, seconds = self.amounts, self.total.seconds
        if (share.seconds or 0) > seconds + 2 * self._interval:
            return Amounts()  # readings are missing
        # The readings may lack a sample at each end, but the board has at least the job's share.
        joules = None if self.joules is None else max(self.joules, share.joules or 0)
        return Amounts(max(seconds, share.seconds or 0), joules=joules)

    def add(self, elapsed: float, seconds: float, values: Fields) -> None:
        self.timeline.add(elapsed, seconds, values)
        self._total = None
        if USE in values:
            use = round(values[USE])
            self.seconds_by_utilization[use] = self.seconds_by_utilization.get(use, 0) + seconds
        if "is_idle" not in values:
            return
        if not values["is_idle"]:
            self._worked_at, self._stall_seconds = elapsed, 0.0
        elif self._worked_at is not None:
            self.pauses += not self._stall_seconds
            self._stall_seconds += seconds
            self.longest_stall = max(self.longest_stall, (self._stall_seconds, self._worked_at))


def gpus_of(traces: Iterable[GpuTrace]) -> tuple[Gpu, ...]:
    return tuple(trace.gpu for trace in traces)


def total_of(traces: Iterable[GpuTrace]) -> Bucket:
    return Bucket(trace.total for trace in traces)
