"""Reads who held each GPU of a host when."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpumon.accounting.amounts import is_booked
from gpumon.model.catalogue import PROCESS
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Point, Tags
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import JOB_TAGS
from gpumon.storage.reader import Reader, Reduce

_AMOUNTS = ("held_seconds", "idle_seconds")
_MAX_INTERVALS_APART = 1.75  # between two entries of a holder that has stayed


class Holding(NamedTuple):
    """A time in which one owner held one GPU."""

    tags: Tags  # of the GPU and the owner
    period: Period
    held_seconds: float
    idle_seconds: float | None

    def tag(self, name: str) -> str | None:
        return dict(self.tags).get(name)


def holdings_by_step(plan: RollupPlan, host: Reader, step_ns: int) -> list[Holding]:
    """Gives an owner each whole step in which it held the GPU at some time."""
    wanted = {name: Reduce("sum", name) for name in _AMOUNTS}
    steps = plan.reduce(host, PROCESS, wanted, _tags(host), step_ns)
    start_ns, end_ns = plan.period
    return [
        _holding(step, max(step.time_ns, start_ns), min(step.time_ns + step_ns, end_ns))
        for step in steps
        if is_booked(step.fields.get("held_seconds"))
    ]


def exact_holdings(host: Reader, period: Period, step_ns: int, interval: float) -> list[Holding]:
    """Reads the ledger's single entries, and joins those of one step. `interval` is in seconds."""
    reach_ns = round(_MAX_INTERVALS_APART * interval * SECOND)
    around = Period(max(0, period.start_ns - reach_ns), period.end_ns + reach_ns)
    entries = defaultdict(list)
    for entry in host.rows(PROCESS, _tags(host), ["processes", *_AMOUNTS], around):
        if is_booked(entry.fields.get("held_seconds")):
            entries[entry.tags].append(entry)
    placed = (each for own in entries.values() for each in _placed(own, reach_ns))
    return joined(_within(placed, period), step_ns)


def joined(holdings: Iterable[Holding], step_ns: int = 0) -> list[Holding]:
    """Joins an owner's holdings that touch each other. With `step_ns`, only within each step."""
    groups: defaultdict[object, list[Holding]] = defaultdict(list)
    for each in sorted(holdings, key=lambda holding: holding.period):
        own = groups[each.tags, step_ns and each.period.start_ns // step_ns]
        own.append(_sum(own.pop(), each) if own and _touch(own[-1], each) else each)
    return [each for own in groups.values() for each in own]


def _tags(host: Reader) -> list[str]:
    return ["gpu"] if host.hides("user") else ["gpu", "user", "command", *JOB_TAGS]


def _holding(point: Point, start_ns: int, end_ns: int) -> Holding:
    held, idle = point.fields["held_seconds"], point.fields.get("idle_seconds")
    return Holding(point.tags, Period(start_ns, end_ns), held, idle)


def _placed(entries: Sequence[Point], reach_ns: int) -> Iterator[Holding]:
    """Takes one owner's entries. An entry is stored at the end of the interval that it books."""
    earlier_ns = last_ns = None  # the times of the last two samples that list the owner
    for entry in sorted(entries, key=lambda entry: entry.time_ns):
        if entry.time_ns != last_ns:
            earlier_ns, last_ns = last_ns, entry.time_ns
        held_ns = round(entry.fields["held_seconds"] * SECOND)
        if earlier_ns is None or entry.time_ns - earlier_ns > reach_ns:
            yield _holding(entry, entry.time_ns - held_ns, entry.time_ns)
        elif "processes" in entry.fields:
            yield _holding(entry, earlier_ns, entry.time_ns)
        else:  # it has left within the interval
            yield _holding(entry, earlier_ns, min(entry.time_ns, earlier_ns + held_ns))


def _within(holdings: Iterable[Holding], period: Period) -> Iterator[Holding]:
    """Cuts each holding to the period. It keeps the same share of its amounts."""
    for each in holdings:
        start_ns, end_ns = each.period
        cut = Period(max(start_ns, period.start_ns), min(end_ns, period.end_ns))
        if cut.seconds > 0:
            share, idle = cut.seconds / each.period.seconds, each.idle_seconds
            yield Holding(each.tags, cut, share * each.held_seconds, idle and share * idle)


def _touch(first: Holding, second: Holding) -> bool:
    return second.period.start_ns <= first.period.end_ns


def _sum(first: Holding, second: Holding) -> Holding:
    idle = [each.idle_seconds for each in (first, second) if each.idle_seconds is not None]
    return Holding(
        first.tags,
        Period(first.period.start_ns, max(first.period.end_ns, second.period.end_ns)),
        first.held_seconds + second.held_seconds,
        sum(idle) if idle else None,
    )
