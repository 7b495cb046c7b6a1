"""Divides held time and its energy among the causes, so that the pieces add up to it."""

from gpumon.accounting.amounts import Amounts
from gpumon.model.causes import Cause

# A smaller rest comes from rounding, and gets no cause of its own.
_ROUNDING_SECONDS, _ROUNDING_SHARE = 1e-3, 1e-9


def divide(held: Amounts, has_failed: bool, resting_watts: float | None) -> dict[Cause, Amounts]:
    """Returns the causes that have time. The order below decides where two of them apply.

    `resting_watts` is for idle time whose energy was not booked apart, as by earlier releases.
    """
    total_seconds, total_joules = held.seconds or 0, held.joules or 0
    rounding = min(_ROUNDING_SECONDS, total_seconds / 2) + _ROUNDING_SHARE * total_seconds
    idle_seconds, idle_joules = held.cause_idle_seconds or 0, held.cause_idle_joules or 0
    if (unmeasured := unmeasured_idle_seconds(held)) > rounding:
        mean_watts = total_joules / total_seconds
        idle_seconds += unmeasured
        idle_joules += unmeasured * min(mean_watts, resting_watts or mean_watts)
    booked = (
        (Cause.HUNG, held.cause_hung_seconds, held.cause_hung_joules),
        (Cause.HELD_BUT_IDLE, idle_seconds, idle_joules),
        (Cause.WAITING_FOR_INPUT, held.cause_waiting_seconds, held.cause_waiting_joules),
        (Cause.FAILED, total_seconds * has_failed, total_joules),
        (Cause.AT_WORK, held.cause_work_seconds, held.cause_work_joules),
        (Cause.NOT_KNOWN, total_seconds, total_joules),
    )
    pieces, seconds_left, joules_left = {}, total_seconds, total_joules
    for cause, seconds, joules in booked:
        if not seconds or seconds <= rounding:
            continue
        # The last cause takes all that is left. So does one that was booked just after a period's
        # start, and has minutes from before it.
        if is_last := seconds >= seconds_left - rounding:
            seconds, joules = seconds_left, joules_left
        joules = max(0, min(joules or 0, joules_left))
        idle = None if held.idle is None else _idle_seconds(cause, seconds, held)
        pieces[cause] = Amounts(seconds, idle, None if held.joules is None else joules)
        if is_last:
            break
        seconds_left, joules_left = seconds_left - seconds, joules_left - joules
    return pieces


def unmeasured_idle_seconds(held: Amounts) -> float:
    """Returns the idle time that the daemon has booked to no cause."""
    booked = (held.cause_idle_seconds or 0) + (held.cause_hung_idle_seconds or 0)
    return max(0, (held.idle or 0) - booked)


def _idle_seconds(cause: Cause, seconds: float, held: Amounts) -> float:
    if cause is Cause.HUNG:
        return min(seconds, held.cause_hung_idle_seconds or 0)
    return seconds if cause is Cause.HELD_BUT_IDLE else 0
