"""Decides whether to return, watch or keep a board."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import Literal, NamedTuple

from gpumon.model.events import EventKind
from gpumon.model.periods import DAY
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.model.xids import HARDWARE, look_up
from gpumon.queries.board import BoardReport, LifetimeCounter
from gpumon.queries.events import (
    begins_outage,
    ends_fault,
    ends_outage,
    is_fatal_xid,
    without_repeated_outages,
)

RECENT_DAYS = 90
REBOOT_TIME_NS = DAY  # a lost GPU gets this long for the reboot that may bring it back
_GPU_IS_LOST = 15  # NVML's error. Its others can also come from the driver or a container
_POWER_CABLE_XID = 54


class Ground(Enum):
    """Why a board gets its recommendation. The first that applies counts."""

    PAST_LIMIT = auto()
    DEAD = auto()
    REPEATED_FAULTS = auto()
    NO_ANSWER = auto()
    UNHEALTHY = auto()
    RECENT_FAULT = auto()
    MEMORY_DAMAGE = auto()
    OLD_FAULT = auto()
    NO_HISTORY = auto()
    NO_FAULT = auto()


class Recommendation(NamedTuple):
    action: Literal["return", "watch", "keep"]
    ground: Ground
    times_ns: Sequence[int] = ()  # of the faults that it rests on
    counter: LifetimeCounter | None = None


def recommend(report: BoardReport, now_ns: int) -> Recommendation:
    return next(_recommendations(report, now_ns))


def _recommendations(report: BoardReport, now_ns: int) -> Iterator[Recommendation]:
    for counter in report.counters:
        if counter.limit and counter.value >= counter.limit:
            yield Recommendation("return", Ground.PAST_LIMIT, counter=counter)
    outage = _lasting_outage(report)
    if outage and _is_dead(report, outage, now_ns):
        yield Recommendation("return", Ground.DEAD, [outage.time_ns])
    for pair in reversed([*pairwise(_hardware_failures_ns(report.events))]):
        if pair[1] - pair[0] <= RECENT_DAYS * DAY and not _has_worked_long(report, pair[1]):
            yield Recommendation("return", Ground.REPEATED_FAULTS, pair)
    if outage:
        yield Recommendation("watch", Ground.NO_ANSWER, [outage.time_ns])
    if report.health:
        yield Recommendation("watch", Ground.UNHEALTHY)
    faults_ns = [fault.times_ns[-1] for fault in report.faults or () if fault.is_grave]
    faults_ns += [c.time_ns for c in report.health_changes if c.fields["code"] == Health.FAULTY]
    if faults_ns and not _has_worked_long(report, max(faults_ns)):
        yield Recommendation("watch", Ground.RECENT_FAULT, [max(faults_ns)])
    for counter in report.counters:
        if counter.is_damage and counter.value:
            yield Recommendation("watch", Ground.MEMORY_DAMAGE, counter=counter)
    if faults_ns:
        yield Recommendation("keep", Ground.OLD_FAULT, [max(faults_ns)])
    yield Recommendation("keep", Ground.NO_HISTORY if report.faults is None else Ground.NO_FAULT)


def _has_worked_long(report: BoardReport, since_ns: int) -> bool:
    """Time on a shelf proves nothing, so this counts only up to the board's last answer."""
    return (report.read_ns or report.seen_ns) - since_ns > RECENT_DAYS * DAY


def _lasting_outage(report: BoardReport) -> Point | None:
    """Returns the event with which the board stopped answering, unless it has answered since."""
    if report.is_listed and report.gpu.fields["up"]:
        return None
    outage = None
    for event in report.events:
        if ends_outage(event):
            outage = None
        elif begins_outage(event) and event.time_ns >= (report.read_ns or 0):
            outage = outage or event
    return outage


def _is_dead(report: BoardReport, outage: Point, now_ns: int) -> bool:
    """A host lists a lost GPU until its reboot, so one that is not listed has not come back."""
    ended_ns = max((event.time_ns for event in report.events if ends_fault(event)), default=0)
    is_hardware = any(_is_hardware_failure(e) for e in report.events if e.time_ns > ended_ns)
    return is_hardware and (not report.is_listed or now_ns - outage.time_ns > REBOOT_TIME_NS)


def _hardware_failures_ns(events: Sequence[Point]) -> list[int]:
    """Returns when each failure began. One failure often brings several Xids and a loss."""
    starts_ns: list[int] = []
    has_ended = True
    for event in without_repeated_outages(events):
        has_ended |= ends_fault(event)
        if _is_hardware_failure(event):
            # A store lacks the end of a failure if no daemon ran then.
            is_new_xid = event.tag("kind") == EventKind.XID and starts_ns
            if has_ended or (is_new_xid and event.time_ns - starts_ns[-1] > DAY):
                starts_ns.append(event.time_ns)
            has_ended = False
    return starts_ns


def _is_hardware_failure(event: Point) -> bool:
    kind, code = event.tag("kind"), event.fields.get("code", 0)
    if kind != EventKind.XID:
        return bool(kind == EventKind.GPU_LOST and code == _GPU_IS_LOST)
    return is_fatal_xid(event) and look_up(code).cause is HARDWARE and code != _POWER_CABLE_XID
