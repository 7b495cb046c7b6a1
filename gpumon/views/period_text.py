"""Says in words which days a period includes."""

from datetime import date

from gpumon.model.calendar import (
    MONTH_NAMES,
    CalendarPeriod,
    Every,
    day_start_ns,
    day_text,
    local_day,
)
from gpumon.model.periods import HOUR_SECONDS, MINUTE_SECONDS, Period, TimeForm, local_time

PART_MARK = "*"


def period_text(period: Period) -> str:
    """Names the last day that is included, and never the day at whose start the period ends."""
    start_ns, end_ns = period
    first, last = local_day(start_ns), local_day(max(start_ns, end_ns - 1))
    has_first, has_last = _is_day_start(start_ns), _is_day_start(end_ns)
    zone = local_time(end_ns - 1, "%Z")
    if has_first and has_last:
        if first == last:
            return f"all of {day_text(first)} ({zone})"
        return f"{_days_text(first, last)} inclusive ({(last - first).days + 1:,} days, {zone})"
    is_short = period.seconds < 10 * MINUTE_SECONDS
    form = TimeForm.CLOCK_SECOND if is_short else TimeForm.CLOCK_MINUTE
    start, end = local_time(start_ns, form), local_time(end_ns, form)
    if first == last:
        return f"{day_text(first)}, from {start} to {'midnight' if has_last else end} ({zone})"
    start = f"the start of {day_text(first)}" if has_first else f"{day_text(first)} at {start}"
    end = f"the end of {day_text(last)}" if has_last else f"{day_text(last)} at {end}"
    return f"from {start} to {end} ({zone})"


def period_label(period: Period, every: Every) -> str:
    """Names a row's period by its start. It ends in PART_MARK if it is not a whole one."""
    if every == "hour":
        label = local_time(period.start_ns, TimeForm.DATE_MINUTE_ZONE)
        return label if period.seconds == HOUR_SECONDS else label + PART_MARK
    first = local_day(period.start_ns)
    whole = CalendarPeriod.containing(every, first)
    label = whole.code if every == "month" else first.isoformat()
    return label if period == whole.period else label + PART_MARK


def _is_day_start(time_ns: int) -> bool:
    return time_ns == day_start_ns(local_day(time_ns))


def _days_text(first: date, last: date) -> str:
    if first.year != last.year:
        return f"{day_text(first)} to {day_text(last)}"
    month = "" if first.month == last.month else f" {MONTH_NAMES[first.month - 1]}"
    return f"{first.day}{month} to {day_text(last)}"
