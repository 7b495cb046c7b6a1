"""Says what a report's causes estimate, and what they cannot tell."""

from collections.abc import Iterator
from typing import NamedTuple

from gpumon.model.causes import Cause
from gpumon.queries.causes.summary import CauseTotals

LEAST_SHARE = 0.01  # of the GPU-hours. Less gets no note


class Facts(NamedTuple):
    totals: CauseTotals
    total_hours: float
    unjudged_hours: float  # held, with no known cause
    unmeasured_hours: float  # idle, with no energy of their own
    has_record: bool
    has_resting_watts: bool
    has_outage: bool


def cause_notes(facts: Facts) -> Iterator[str]:
    def matters(hours: float) -> bool:
        return hours > LEAST_SHARE * facts.total_hours

    if matters(facts.unjudged_hours):
        yield "Work cannot be told with MIG, --no_owners, older data or a suspected hang."
    if not facts.has_record and facts.totals[Cause.AT_WORK].gpu_hours:
        yield "No job record can be read here, so the work of failed jobs counts as at work."
    if matters(facts.unmeasured_hours) and facts.totals[Cause.HELD_BUT_IDLE].gpu_hours:
        power = "at rest" if facts.has_resting_watts else "while held, so too high"
        yield f"Some idle energy is estimated from the mean power {power}."
    if facts.has_outage:
        yield "A GPU books nothing while it does not answer: that time is in no cause or total."
    waiting = facts.totals[Cause.WAITING_FOR_INPUT]
    if matters(waiting.gpu_hours) and waiting.energy_kwh:
        yield "The energy of waiting is its share of the time, so it is an upper estimate."
