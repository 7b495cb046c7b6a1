"""A report's period, cut into slices of time. In one slice, no price and no project changes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from gpumon.model.periods import Period
from gpumon.model.points import Point
from gpumon.storage.reader import Reader, Reduce

# Holders and boards can be grouped by this name, as by a tag. Its values are the slices' names.
SLICE = "_slice"


class Slice(NamedTuple):
    name: str  # the time at which it was asked to begin
    period: Period  # what is read. An end has moved if only a roll-up is left of its time


def slice_name(start_ns: int) -> str:
    return str(start_ns)


def slice_start_ns(name: str | None) -> int:
    """Takes a value of the tag SLICE. Returns the time at which that slice was asked to begin."""
    assert name is not None, "the amounts were not grouped by SLICE"
    return int(name)


def has_moved(own: Slice) -> bool:
    return own.period.start_ns != slice_start_ns(own.name)


def pieces_within(slices: Iterable[Slice], period: Period) -> list[Slice]:
    """Returns the piece of each slice that lies in this period."""
    return [
        Slice(name, Period(max(start_ns, period.start_ns), min(end_ns, period.end_ns)))
        for name, (start_ns, end_ns) in slices
        if start_ns < period.end_ns and period.start_ns < end_ns
    ]


def read_slices(
    reader: Reader,
    measurement: str,
    wanted: Mapping[str, Reduce],
    slices: Sequence[Slice],
    by: Sequence[str],
    step_ns: int = 0,
) -> Iterator[tuple[str, Point]]:
    """Works like `Reader.parts` on each slice, and gives each point with its slice's name."""

    def begin(run: list[Slice]) -> Iterator[tuple[str, Point]]:
        name, first = run[0]
        if len(run) == 1:
            return ((name, part) for part in reader.parts(measurement, wanted, first, by, step_ns))
        names = {each.period.start_ns: each.name for each in run}
        period, length_ns = span_of(run), first.end_ns - first.start_ns
        view = reader.with_steps_from(first.start_ns)
        return (
            (names[p.time_ns], p) for p in view.parts(measurement, wanted, period, by, length_ns)
        )

    runs = ([each] for each in slices) if step_ns else even_runs(slices)
    return chain(*map(begin, runs))


def span_of(slices: Sequence[Slice]) -> Period:
    return Period(slices[0].period.start_ns, slices[-1].period.end_ns)


def even_runs(slices: Iterable[Slice]) -> Iterator[list[Slice]]:
    """Groups slices that adjoin and are equally long. One query with a step reads such a run."""
    run: list[Slice] = []
    for each in slices:
        last = run[-1].period if run else None
        if last and each.period != Period(last.end_ns, 2 * last.end_ns - last.start_ns):
            yield run
            run = []
        run.append(each)
    if run:
        yield run
