"""Decides whether more GPUs of a model, or less waste, would help. See docs/demand.md."""

from collections.abc import Callable, Sequence
from enum import Enum
from statistics import fmean
from typing import NamedTuple

from gpumon.queries.demand.hours import Hour
from gpumon.queries.demand.jobs import Waits

MIN_KNOWN_HOURS = 120  # five days, so that a weekend alone decides nothing
SHORTAGE_PERCENT = 5  # of the known hours
EXPLAINED_PERCENT = 50  # of the shortage
MIN_JOBS = 10  # with a known wait
LONG_WAITS_PERCENT = 10  # of those jobs


class Conclusion(str, Enum):
    TOO_LITTLE_DATA = "too_little_data"
    ENOUGH = "enough"
    WAITS_WHILE_FREE = "waits_while_free"
    OUT_OF_SERVICE = "out_of_service"
    LESS_WASTE = "less_waste"
    MAYBE_LESS_WASTE = "maybe_less_waste"
    FULL_WITHOUT_WAITS = "full_without_waits"
    IDLENESS_UNKNOWN = "idleness_unknown"
    MORE_GPUS = "more_gpus"


class Shortage(NamedTuple):
    """How much of the lacking GPU time each cause could have given, as a mean over short hours."""

    idle_percent: float | None  # None if the GPUs report no utilization
    idle_percent_at_most: float | None  # it is higher only with earlier data
    out_of_service_percent: float


def shortage_of(hours: Sequence[Hour], knows_idleness: bool) -> Shortage | None:
    if not (short := [hour for hour in hours if hour.is_short]):
        return None

    def percent(seconds: Callable[[Hour], float]) -> float:
        return 100 * fmean(min(1, seconds(hour) / hour.lacking) for hour in short)

    return Shortage(
        percent(lambda hour: hour.idle) if knows_idleness else None,
        percent(lambda hour: hour.idle_at_most) if knows_idleness else None,
        percent(lambda hour: hour.out_of_service),
    )


def conclude(
    hours: Sequence[Hour], shortage: Shortage | None, waits: Sequence[Waits]
) -> Conclusion:
    if len(hours) < MIN_KNOWN_HOURS:
        return Conclusion.TOO_LITTLE_DATA
    jobs, long_waits = sum(each.jobs for each in waits), sum(each.long_waits for each in waits)
    many_waited = 100 * long_waits >= LONG_WAITS_PERCENT * jobs if jobs >= MIN_JOBS else None
    short = [hour for hour in hours if hour.is_short]
    if not shortage or 100 * len(short) < SHORTAGE_PERCENT * len(hours):
        return Conclusion.WAITS_WHILE_FREE if many_waited else Conclusion.ENOUGH
    idle, idle_at_most, out_of_service = (each or 0 for each in shortage)
    if out_of_service + idle >= EXPLAINED_PERCENT:
        return Conclusion.OUT_OF_SERVICE if out_of_service > idle else Conclusion.LESS_WASTE
    if out_of_service + idle_at_most >= EXPLAINED_PERCENT:
        return Conclusion.MAYBE_LESS_WASTE
    # Runs that gave up are not among the jobs, but their time is in `waiting`.
    was_awaited = sum(hour.waiting for hour in short) >= sum(hour.seconds for hour in short) / 10
    if many_waited is False and not was_awaited:
        return Conclusion.FULL_WITHOUT_WAITS
    return Conclusion.IDLENESS_UNKNOWN if shortage.idle_percent is None else Conclusion.MORE_GPUS
