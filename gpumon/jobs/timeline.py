"""Means and peaks over time, in a space that does not grow with the length of the run."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpumon.accounting.averages import Average

MAX_BUCKETS = 512

# Readings under the catalogue's names, and what trace.py derives. A flag's mean is a share of time.
NAMES = (
    *("cpu_iowait_percent", "pcie_bytes_per_second", "nvlink_bytes_per_second"),
    *("utilization_percent", "sm_active_percent", "tensor_active_percent", "temperature_celsius"),
    *("power_watts", "power_limit_watts", "sm_clock_mhz", "sm_clock_max_mhz", "memory_total_bytes"),
    *("job_memory_bytes", "memory_full_percent", "cpu_percent", "cpu_load_percent"),
    *("is_busy", "busy_percent", "busy_sm_percent", "busy_tensor_percent", "busy_clock_mhz"),
    *(
        "work_percent",
        "is_idle",
        "is_memory_full",
        "is_shared",
        "others_memory_bytes",
        "others_percent",
    ),
    *("is_capped", "capped_clock_mhz", "is_hot", "hot_clock_mhz", "is_braked", "braked_clock_mhz"),
)


_NOTHING = Average()


class Bucket:
    """A part of a run, with the average of each of NAMES that was known in it."""

    def __init__(self, parts: Iterable["Bucket"] = ()) -> None:
        self.seconds = 0.0
        self.first, self.last = math.inf, -math.inf  # seconds into the run
        by_name = defaultdict(list)
        for part in parts:
            self._cover(part.seconds, part.first, part.last)
            for name, average in part._averages.items():
                by_name[name].append(average)
        self._averages: dict[str, Average] = {n: Average.merged(*a) for n, a in by_name.items()}

    def add(self, elapsed: float, seconds: float, values: Mapping[str, float | None]) -> None:
        self._cover(seconds, elapsed, elapsed)
        for name in NAMES:
            if (value := values.get(name)) is not None:
                self._averages[name] = self._averages.get(name, _NOTHING).plus(value, seconds)

    def mean(self, name: str) -> float:
        """NaN if it was never known, so that no comparison with it holds."""
        mean = self._averages.get(name, _NOTHING).mean
        return math.nan if mean is None else float(mean)

    def peak(self, name: str) -> float:
        return self._averages[name].high if self.has(name) else math.nan

    def least(self, name: str) -> float:
        return self._averages[name].low if self.has(name) else math.nan

    def share(self, flag: str) -> float:
        """In percent."""
        return 100 * self.mean(flag)

    def has(self, name: str) -> bool:
        return name in self._averages

    def _cover(self, seconds: float, first: float, last: float) -> None:
        self.seconds += seconds
        self.first, self.last = min(self.first, first), max(self.last, last)


class Timeline:
    """Buckets of one width, which doubles whenever there are too many."""

    def __init__(self, width: float, max_buckets: int = MAX_BUCKETS) -> None:
        self.width, self._max_buckets = width, max_buckets
        self._buckets: dict[int, Bucket] = {}

    @property
    def buckets(self) -> list[Bucket]:
        return list(self._buckets.values())

    def add(self, elapsed: float, seconds: float, values: Mapping[str, float | None]) -> None:
        while len(self._buckets) >= self._max_buckets:
            narrow, self._buckets, self.width = self._buckets, {}, 2 * self.width
            for number, bucket in narrow.items():
                self._buckets[number // 2] = Bucket(
                    [self._buckets.get(number // 2, Bucket()), bucket]
                )
        if (number := int(elapsed // self.width)) not in self._buckets:
            self._buckets[number] = Bucket()
        self._buckets[number].add(elapsed, seconds, values)

    def parts(self, first: float, last: float, count: int) -> list[Bucket]:
        """The time from `first` to `last`, cut into equal parts."""
        groups: list[list[Bucket]] = [[] for _ in range(count)]
        for bucket in self._buckets.values():
            if first <= bucket.first <= last and first < last:
                number = int(count * (bucket.first - first) / (last - first))
                groups[min(number, count - 1)].append(bucket)
        return [Bucket(group) for group in groups]


def known(value: float) -> float | None:
    return None if math.isnan(value) else value
