"""Keeps means and peaks over time, in an amount of memory that does not grow with the run."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce

MAX_BUCKETS = 512

# The fields of an `Average`: area, seconds, low, high. The daemon updates about 25 of these for
# each job in each sample, and a plain tuple is several times cheaper to make than a named tuple.
_Sums = tuple[float, float, float, float]
_UNKNOWN: _Sums = (0.0, 0.0, math.nan, math.nan)


class Bucket:
    """A span of a run, with the mean, the lowest and the highest value of each reading in it.

    `Bucket(parts)` covers all of `parts`. It merges a reading only when a caller asks for that
    reading, so the parts must not change while the bucket is in use.

    A reading that was never known is NaN, so that every comparison with it is false.
    """

    __slots__ = ("_parts", "_sums", "first", "last", "seconds")

    def __init__(self, parts: Iterable["Bucket"] = ()) -> None:
        self._parts = tuple(parts)
        self._sums: dict[str, _Sums] = {}
        self.seconds = 0.0
        self.first, self.last = math.inf, -math.inf  # of its samples, in seconds into the run
        for part in self._parts:
            self._extend(part.seconds, part.first, part.last)

    def add(self, elapsed: float, seconds: float, values: Mapping[str, float]) -> None:
        """Adds a sample that was taken at `elapsed` and stands for `seconds`."""
        self._extend(seconds, elapsed, elapsed)
        sums = self._sums
        for name, value in values.items():
            if name in sums:
                area, known_seconds, low, high = sums[name]
                low, high = value if value < low else low, value if value > high else high
                sums[name] = (area + value * seconds, known_seconds + seconds, low, high)
            else:
                sums[name] = (value * seconds, seconds, value, value)

    def absorb(self, other: "Bucket") -> None:
        """Adds all the samples of `other`. Neither bucket may have parts."""
        self._extend(other.seconds, other.first, other.last)
        for name, sums in other._sums.items():
            self._sums[name] = _merged(self._sums.get(name, _UNKNOWN), sums)

    def mean(self, name: str) -> float:
        area, seconds, low, high = self._sums_of(name)
        if not seconds:
            return math.nan
        return float(low) if low == high else area / seconds  # a constant gets no rounding error

    def low(self, name: str) -> float:
        return self._sums_of(name)[2]

    def peak(self, name: str) -> float:
        return self._sums_of(name)[3]

    def share(self, flag: str) -> float:
        """Returns the share of the time in which `flag` was set, in percent."""
        return 100 * self.mean(flag)

    def seconds_with(self, flag: str) -> float:
        """Returns the time in which `flag` was known to be set."""
        return self._sums_of(flag)[0] if self.has(flag) else math.nan

    def has(self, name: str) -> bool:
        return self._sums_of(name) is not _UNKNOWN

    def _sums_of(self, name: str) -> _Sums:
        if self._parts and name not in self._sums:
            each = [part._sums.get(name) or part._sums_of(name) for part in self._parts]
            self._sums[name] = reduce(_merged, each)
        return self._sums.get(name, _UNKNOWN)

    def _extend(self, seconds: float, first: float, last: float) -> None:
        self.seconds += seconds
        if first < self.first:
            self.first = first
        if last > self.last:
            self.last = last


def _merged(first: _Sums, second: _Sums) -> _Sums:
    if first is _UNKNOWN or second is _UNKNOWN:
        return second if first is _UNKNOWN else first
    area, seconds, low, high = first
    more_area, more_seconds, other_low, other_high = second
    low, high = other_low if other_low < low else low, other_high if other_high > high else high
    return area + more_area, seconds + more_seconds, low, high


class Timeline:
    """A series of buckets of equal width. The width doubles whenever there are too many buckets."""

    def __init__(self, width: float, max_buckets: int = MAX_BUCKETS) -> None:
        self.width, self._max_buckets = width, max_buckets
        self._buckets: dict[int, Bucket] = {}

    @property
    def buckets(self) -> list[Bucket]:
        return list(self._buckets.values())

    def add(self, elapsed: float, seconds: float, values: Mapping[str, float]) -> None:
        while len(self._buckets) >= self._max_buckets:
            self._double_the_width()
        if (number := int(elapsed // self.width)) not in self._buckets:
            self._buckets[number] = Bucket()
        self._buckets[number].add(elapsed, seconds, values)

    def parts(self, first: float, last: float, count: int) -> list[Bucket]:
        """Cuts the time from `first` to `last` into `count` equal parts."""
        groups: list[list[Bucket]] = [[] for _ in range(count)]
        for bucket in self._buckets.values():
            if first <= bucket.first <= last and first < last:
                number = int(count * (bucket.first - first) / (last - first))
                groups[min(number, count - 1)].append(bucket)
        return [Bucket(group) for group in groups]

    def _double_the_width(self) -> None:
        narrow, self._buckets, self.width = self._buckets, {}, 2 * self.width
        for number, bucket in narrow.items():
            if (wide := self._buckets.setdefault(number // 2, bucket)) is not bucket:
                wide.absorb(bucket)


def none_if_nan(value: float) -> float | None:
    return None if math.isnan(value) else value
