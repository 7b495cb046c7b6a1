"""The time axis of a chart, with round local times as its ticks."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from gpumon.model.periods import DAY_SECONDS, HOUR_SECONDS, TimeForm, epoch_seconds, local_datetime

MAX_TICKS = 9
_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600)
# The least width of a chart of each size in style.css, in em. A wider chart has room for all ticks.
_CHART_WIDTHS = {"small": 7, "medium": 18, "large": 33}
_CHARACTER_WIDTH = 0.65


class TimeAxis(NamedTuple):
    start: float
    end: float

    def share(self, moment: float) -> float:
        """Returns where a time lies on the axis, from 0 to 1."""
        return (moment - self.start) / (self.end - self.start)

    def x(self, moment: float) -> str:
        return f"{self.share(moment):.2%}"

    def place(self, start: float, end: float) -> tuple[str, str]:
        """Returns the x and the width of the part of this span that lies on the axis."""
        start, end = max(start, self.start), min(end, self.end)
        return self.x(start), f"{max(0, self.share(end) - self.share(start)):.2%}"


def ticks(axis: TimeAxis) -> list[tuple[float, str]]:
    """Returns round local times, each with its label."""
    min_step = (axis.end - axis.start) / MAX_TICKS
    step = next((s for s in (*_CLOCK_STEPS, DAY_SECONDS // 2) if s >= min_step), None)
    ticks = _clock_ticks(axis, step) if step else _date_ticks(axis, min_step / DAY_SECONDS)
    return [(moment, text) for moment, text in ticks if axis.start <= moment <= axis.end]


def crowded_sizes(labels: Sequence[tuple[float, str]]) -> list[list[str]]:
    """Takes each label with its place from 0 to 1. Returns the sizes that have no room for it."""
    crowded: list[list[str]] = [[] for _ in labels]
    for size, width in _CHART_WIDTHS.items():
        free_from = -math.inf
        for sizes, (share, text) in zip(crowded, labels, strict=True):
            middle, half = share * width, _CHARACTER_WIDTH * (len(text) + 1) / 2
            if free_from <= middle - half and middle + half <= width + 1:
                free_from = middle + half
            else:
                sizes.append(size)
    return crowded


def _clock_ticks(axis: TimeAxis, step: int) -> Iterator[tuple[float, str]]:
    stride = min(step, 900)  # every zone is a multiple of 15 minutes from UTC
    for moment in range(int(axis.start) // stride * stride, int(axis.end) + 1, stride):
        local = local_datetime(moment)
        if (seconds := HOUR_SECONDS * local.hour + 60 * local.minute + local.second) % step == 0:
            form = TimeForm.CLOCK_MINUTE if seconds else TimeForm.AXIS_DAY
            yield moment, local.strftime(TimeForm.CLOCK_SECOND if step < 60 else form)


def _date_ticks(axis: TimeAxis, min_days: float) -> Iterator[tuple[float, str]]:
    first, last = (local_datetime(moment).toordinal() for moment in axis)
    days = next((n for n in (1, 2, 4, 7, 14) if n >= min_days), None)
    min_months = min_days / 30.5
    months = next((n for n in (1, 2, 3, 6) if n >= min_months), 12 * math.ceil(min_months / 12))
    for ordinal in range(first, last + 1):
        day = datetime.fromordinal(ordinal)
        if days and (ordinal - 1) % days == 0:  # day 1 was a Monday
            yield epoch_seconds(day), day.strftime(TimeForm.AXIS_DAY)
        elif not days and day.day == 1 and (12 * day.year + day.month - 1) % months == 0:
            yield epoch_seconds(day), day.strftime(TimeForm.AXIS_MONTH)


def zones(axis: TimeAxis) -> str:
    """Names the time zone, or both zones if the clocks change within the axis."""
    return " then ".join(dict.fromkeys(local_datetime(t).strftime("%Z") for t in axis))


def clock_text(moment: float, axis: TimeAxis) -> str:
    is_short = axis.end - axis.start < DAY_SECONDS / 2
    form = TimeForm.CLOCK_SECOND if is_short else TimeForm.AXIS_DAY_MINUTE
    return local_datetime(moment).strftime(form)
