"""The time axis of a chart, with round local times as its ticks."""

import math
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from gpumon.model.periods import DAY_SECONDS, HOUR_SECONDS, TimeForm, epoch_seconds, local_datetime

MAX_TICKS = 9
_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600)


class TimeAxis(NamedTuple):
    start: float
    end: float

    def share(self, moment: float) -> float:
        return (moment - self.start) / (self.end - self.start)

    def x(self, moment: float) -> str:
        return f"{self.share(moment):.2%}"

    def place(self, start: float, end: float) -> tuple[str, str]:
        """The x and the width of what lies on it of this span."""
        start, end = max(start, self.start), min(end, self.end)
        return self.x(start), f"{max(0, self.share(end) - self.share(start)):.2%}"


def ticks(axis: TimeAxis) -> list[tuple[float, str]]:
    """Round local times, each with its label."""
    least = (axis.end - axis.start) / MAX_TICKS
    step = next((s for s in (*_CLOCK_STEPS, DAY_SECONDS // 2) if s >= least), None)
    ticks = _clock_ticks(axis, step) if step else _date_ticks(axis, least / DAY_SECONDS)
    return [(moment, text) for moment, text in ticks if axis.start <= moment <= axis.end]


def _clock_ticks(axis: TimeAxis, step: int) -> Iterator[tuple[float, str]]:
    probe = min(step, 900)  # every zone is a multiple of 15 minutes from UTC
    for moment in range(int(axis.start) // probe * probe, int(axis.end) + 1, probe):
        local = local_datetime(moment)
        if (seconds := HOUR_SECONDS * local.hour + 60 * local.minute + local.second) % step == 0:
            form = TimeForm.CLOCK_MINUTE if seconds else TimeForm.AXIS_DAY
            yield moment, local.strftime(TimeForm.CLOCK_SECOND if step < 60 else form)


def _date_ticks(axis: TimeAxis, least_days: float) -> Iterator[tuple[float, str]]:
    first, last = (local_datetime(moment).toordinal() for moment in axis)
    days = next((n for n in (1, 2, 4, 7, 14) if n >= least_days), None)
    least_months = least_days / 30.5
    months = next((n for n in (1, 2, 3, 6) if n >= least_months), 12 * math.ceil(least_months / 12))
    for ordinal in range(first, last + 1):
        day = datetime.fromordinal(ordinal)
        if days and (ordinal - 1) % days == 0:  # day 1 was a Monday
            yield epoch_seconds(day), day.strftime(TimeForm.AXIS_DAY)
        elif not days and day.day == 1 and (12 * day.year + day.month - 1) % months == 0:
            yield epoch_seconds(day), day.strftime(TimeForm.AXIS_MONTH)


def zones(axis: TimeAxis) -> str:
    return " then ".join(dict.fromkeys(local_datetime(t).strftime("%Z") for t in axis))


def clock_text(moment: float, axis: TimeAxis) -> str:
    is_short = axis.end - axis.start < DAY_SECONDS / 2
    form = TimeForm.CLOCK_SECOND if is_short else TimeForm.AXIS_DAY_MINUTE
    return local_datetime(moment).strftime(form)
