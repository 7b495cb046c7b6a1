"""Formats names, strings and times for PromQL."""

import json
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpumon.model.periods import SECOND, Period
from gpumon.model.points import printable

MILLISECOND = SECOND // 1000
EARLIEST_MS = 10**12  # in 2001: a window must not reach back past 1970


class Windows(NamedTuple):
    """`number` consecutive time windows, in ms. A query names a window by its last millisecond."""

    start: int
    length: int
    number: int = 1

    @property
    def first_end(self) -> int:
        return self.start + self.length - 1

    @property
    def last_end(self) -> int:
        return self.start + self.number * self.length - 1

    def halves(self) -> tuple["Windows", "Windows"]:
        if self.number == 1:
            half = self.length // 2
            return Windows(self.start, half), Windows(self.start + half, self.length - half)
        half = self.number // 2
        later = Windows(self.start + half * self.length, self.length, self.number - half)
        return self._replace(number=half), later


def windows(period: Period, step_ns: int = 0, origin_ns: int = 0) -> Iterator[Windows]:
    """Yields windows that cover the period. With a step, the first and the last may be shorter."""
    start, end = (max(EARLIEST_MS, -(-time_ns // MILLISECOND)) for time_ns in period)
    step, origin = step_ns // MILLISECOND, origin_ns // MILLISECOND
    first = min(end, start + (origin - start) % step) if step else end
    last = max(first, end - (end - origin) % step) if step else end
    if first > start:
        yield Windows(start, first - start)
    if last > first:
        yield Windows(first, step, (last - first) // step)
    if end > last >= start:
        yield Windows(last, end - last)


def time_parameter(time_ms: int) -> str:
    """Formats a time for the API. It adds 0.2 ms, so that rounding down gives the right ms."""
    return f"{time_ms // 1000}.{time_ms % 1000:03}2"


def nanoseconds(seconds: float | str) -> int:
    return round(float(seconds) * 1000) * MILLISECOND


def label_name(name: str) -> str:
    return re.sub(r"[^\w]|^\d", r"\\\g<0>", printable(name))


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def one_of(label: str, values: Collection[str]) -> str:
    """Returns a matcher for a label that has any of these values."""
    texts = sorted(map(printable, values))
    if len(texts) == 1:
        return f"{label}={quoted(texts[0])}"
    return f"{label}=~{quoted('|'.join(map(re.escape, texts)))}"
