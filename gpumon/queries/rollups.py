"""Reads a period from the hourly sums where they are complete, and the rest from raw points."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU, PROCESS, SUMMED, SUMS, SUMS_OF, TAGS, USER_SUMS
from gpumon.model.periods import HOUR, Period
from gpumon.model.points import Point
from gpumon.storage.reader import Reader, Reduce, mergeable, merged

_FINE_TAGS = {"host", *TAGS[PROCESS]} - {*TAGS[USER_SUMS]}
_MARKS = {"opened": Reduce("sum", "sums_opened"), "whole": Reduce("sum", "sums_whole")}
_ARRIVALS = {name: Reduce("count", mark.field) for name, mark in _MARKS.items()}


class Gap(NamedTuple):
    """Whole hours in which the sums of these hosts are missing or in doubt."""

    period: Period
    hosts: Sequence[str]  # none means all

    def view(self, reader: Reader) -> Reader:
        return reader.where({"host": self.hosts}) if self.hosts else reader


class RollupPlan:
    """Where each part of a period is read from. `reader` may be filtered by host alone."""

    def __init__(self, reader: Reader, period: Period) -> None:
        self._reader, self.period = reader, period
        self._hours = Period(-(-period.start_ns // HOUR) * HOUR, _hour_of(period.end_ns))
        self._arrivals = self._count_arrivals()
        self.summed: Period | None = None  # from the first hour with sums to the last
        self.edges, self.gaps = [period], []
        if self._arrivals:
            start, end = self._hours
            edges = (Period(period.start_ns, start), Period(end, period.end_ns))
            self.edges = [edge for edge in edges if edge.seconds]
            self.gaps = list(self._find_gaps())

    def doubtful(self) -> Iterator[Gap]:
        """Where two daemons may have run at once."""
        yield from self.gaps
        for edge in self.edges:
            hours = Period(_hour_of(edge.start_ns), _hour_of(edge.end_ns - 1) + HOUR)
            marks = self._reader.reduce(SUMS, _MARKS, hours, ["host"]) if self.summed else []
            alone = {mark.tag("host") for mark in marks if mark.fields.get("opened") == 1}
            if not alone:
                yield Gap(edge, ())
            elif rest := sorted({*self._reader.tag_values(GPU, "host", edge)} - alone):
                yield Gap(edge, rest)

    def lacks_raw_start(self, raw: Period | None) -> bool:
        """Whether the first hours are kept only as sums. `raw` is the extent of the raw points."""
        return bool(self.summed and (not raw or raw.start_ns >= self.summed.start_ns + HOUR))

    def is_outdated(self) -> bool:
        """Sums that arrive between two queries could be counted twice, or not at all."""
        return bool(self._arrivals) and self._arrivals != self._count_arrivals()

    def reduce(
        self,
        reader: Reader,
        measurement: str,
        wanted: Mapping[str, Reduce],
        by: Sequence[str],
        step_ns: int = 0,
    ) -> list[Point]:
        """What the reader's own `reduce` gives."""
        if step_ns % HOUR:
            return reader.reduce(measurement, wanted, self.period, by, step_ns)
        return merged(self.parts(reader, measurement, mergeable(wanted), by, step_ns), wanted)

    def parts(
        self,
        reader: Reader,
        measurement: str,
        wanted: Mapping[str, Reduce],
        by: Sequence[str],
        step_ns: int = 0,
    ) -> Iterator[Point]:
        """As the reader's own. Some are negative: InfluxQL cannot leave a span of time out."""
        summed = {
            name: Reduce("max" if how == "max" else "sum", SUMMED[measurement][how, field].name)
            for name, (how, field) in wanted.items()
        }
        additive = {name: each for name, each in summed.items() if each.function == "sum"}
        sums = SUMS_OF[measurement]
        reads = [(reader, measurement, wanted, edge, 1) for edge in self.edges]
        if self.summed:
            is_coarse = measurement == PROCESS and _FINE_TAGS.isdisjoint([*by, *reader.filters])
            is_coarse &= reader.keeps_nanoseconds  # they alone keep two hosts' user sums apart
            reads.append((reader, USER_SUMS if is_coarse else sums, summed, self._hours, 1))
        for gap in self.gaps:
            reads.append((gap.view(reader), measurement, wanted, gap.period, 1))
            reads.append((gap.view(reader), sums, additive, gap.period, -1))
        for view, source, reductions, period, sign in reads:
            for _, tags, fields, time_ns in view.parts(source, reductions, period, by, step_ns):
                signed = fields if sign > 0 else {name: -value for name, value in fields.items()}
                yield Point(measurement, tags, signed, time_ns if step_ns else self.period.start_ns)

    def _count_arrivals(self) -> list[Point]:
        return (
            self._reader.reduce(SUMS, _ARRIVALS, self._hours, []) if self._hours.seconds > 0 else []
        )

    def _find_gaps(self) -> Iterator[Gap]:
        hours: defaultdict[str, set[int]] = defaultdict(set)
        marks: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
        for part in self._reader.parts(SUMS, _MARKS, self._hours, ["host"], HOUR):
            marks[part.tag("host") or "", part.time_ns] += part.fields.values()
        for (host, hour_ns), counts in marks.items():
            hours[host] |= {hour_ns} if counts == [1, 1] else set()
        if marked := [hour_ns for _, hour_ns in marks]:
            self.summed = Period(min(marked), max(marked) + HOUR)
        hosts = {*hours, *self._reader.tag_values(GPU, "host", self._hours)}
        lacking = defaultdict(list)
        for host in sorted(hosts):
            for period in _between(sorted(hours[host]), self._hours):
                lacking[period].append(host)
        for period, some in lacking.items():
            gap = Gap(period, some if len(some) < len(hosts) else ())
            # Where the raw points have been deleted, the sums are all that is known.
            if raw := gap.view(self._reader).extent(period):
                yield gap._replace(period=Period(_hour_of(raw.start_ns), period.end_ns))


def has_only_sums(reader: Reader, time_ns: int) -> bool:
    """Whether the raw points of this hour have been deleted."""
    hour = Period(_hour_of(time_ns), _hour_of(time_ns) + HOUR)
    return bool(reader.reduce(SUMS, _ARRIVALS, hour, [])) and not reader.extent(hour)


def _hour_of(time_ns: int) -> int:
    return time_ns - time_ns % HOUR


def _between(hours_ns: list[int], within: Period) -> Iterator[Period]:
    start_ns = within.start_ns
    for hour_ns in (*hours_ns, within.end_ns):
        if hour_ns > start_ns:
            yield Period(start_ns, hour_ns)
        start_ns = hour_ns + HOUR
