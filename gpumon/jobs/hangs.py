"""Notices GPUs that spin in a collective: all utilization, no memory traffic, low flat power."""

from collections.abc import Mapping
from typing import NamedTuple

from gpumon.jobs import thresholds as limit
from gpumon.jobs.findings import Finding
from gpumon.model.formats import duration
from gpumon.model.gpus import Gpu, gpu_names
from gpumon.model.points import Fields


class Hang(NamedTuple):
    seconds: float
    since: float  # seconds into the job
    watts: dict[Gpu, float]  # of the GPUs that spin, when it began
    others: dict[Gpu, int | None]  # those at rest, with their ranks


class Hangs:
    def __init__(self) -> None:
        self.current: Hang | None = None
        self.longest: Hang | None = None

    def add(self, elapsed: float, seconds: float, gpus: Mapping[Gpu, Fields]) -> None:
        """Takes the readings of the GPUs that the job holds."""
        watts = {gpu: values["power_watts"] for gpu, values in gpus.items() if _spins(values)}
        others = {gpu: values for gpu, values in gpus.items() if gpu not in watts}
        # While one rank works, as on a checkpoint, the others rightly wait.
        if len(watts) < max(1, len(others)) or not all(v.get("is_idle") for v in others.values()):
            self.current = None
            return
        before = self.current
        if not before or not _is_flat(before.watts, watts):
            before = Hang(0, elapsed - seconds, watts, {})
        ranks = {gpu: values.get("job_rank") for gpu, values in others.items()}
        self.current = before._replace(seconds=before.seconds + seconds, others=ranks)
        if not self.longest or self.current.seconds >= self.longest.seconds:
            self.longest = self.current

    def finding(self, has_failed: bool) -> Finding | None:
        if (
            has_failed
            and self.current
            and self.current.seconds >= limit.HANG_BEFORE_FAILURE_SECONDS
        ):
            return hang_finding(self.current)
        is_long = self.longest and self.longest.seconds >= limit.HANG_SECONDS
        return hang_finding(self.longest) if self.longest and is_long else None


def hang_finding(hang: Hang) -> Finding:
    watts = sum(hang.watts.values()) / len(hang.watts)
    evidence = (
        f"For {duration(hang.seconds)}, from {duration(max(0, hang.since))} into the job,"
        f" {gpu_names(hang.watts)} ran a kernel all the time, with no memory traffic and at a"
        f" flat {watts:.0f} W."
    )
    for gpu, rank in hang.others.items():
        name = gpu_names([gpu]) if rank is None else f"Rank {rank}, on {gpu_names([gpu])},"
        evidence += f" {name} did nothing, so the others may wait for it."
    return Finding("hang", tuple(hang.others or hang.watts), evidence)


def _spins(values: Fields) -> bool:
    if not values.keys() >= {"memory_utilization_percent", "power_watts", "power_limit_watts"}:
        return False
    return bool(
        values.get("utilization_percent", 0) >= limit.HANG_BUSY_PERCENT
        and values["memory_utilization_percent"] <= limit.HANG_MEMORY_PERCENT
        and values["power_watts"] < values["power_limit_watts"] * limit.HANG_POWER_PERCENT / 100
        and values.get("tensor_active_percent", 0) < limit.NO_TENSOR_PERCENT
    )


def _is_flat(first: Mapping[Gpu, float], now: Mapping[Gpu, float]) -> bool:
    return first.keys() == now.keys() and all(
        abs(now[gpu] - watts) <= watts * limit.HANG_FLAT_PERCENT / 100
        for gpu, watts in first.items()
    )
