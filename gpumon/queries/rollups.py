"""Reads a period from the hourly roll-ups where they are complete, and the rest from raw points."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU, GPU_SUMS, PROCESS, SUMMED, SUMS, SUMS_OF, TAGS, USER_SUMS
from gpumon.model.periods import HOUR, HOUR_SECONDS, Period
from gpumon.model.points import Fields, Point
from gpumon.queries.dropped_hours import partly_dropped, raw_seconds
from gpumon.queries.slices import SLICE, Slice, pieces_within, read_slices, slice_name, span_of
from gpumon.storage.reader import Reader, Reduce, mergeable, merged

# The tags that the users' roll-ups do not keep.
_DETAILED_TAGS = {"host", *TAGS[PROCESS]} - {*TAGS[USER_SUMS]}
# A daemon stores one mark when it begins an hour, and one with that hour's roll-ups.
_WHOLE_HOUR = {"sums_opened": 1, "sums_whole": 1}
_MARKS = {name: Reduce("sum", name) for name in _WHOLE_HOUR}
_ARRIVALS = {name: Reduce("count", mark.field) for name, mark in _MARKS.items()}
BOOKED = {"booked": Reduce("sum", "interval_seconds")}
_LEAST_BOOKED = {"least": Reduce("min", "interval_seconds")}
WHOLE_HOUR_SECONDS = HOUR_SECONDS - 10  # an hour's first and last intervals cross its ends


def may_deduplicate(reader: Reader) -> bool:
    """Tells whether the store can be set to keep one point in some seconds: VictoriaMetrics."""
    return reader.keeps_events and not reader.keeps_nanoseconds


class Gap(NamedTuple):
    """A period that is read from raw points, because these hosts have no reliable roll-ups."""

    period: Period
    hosts: Sequence[str]  # empty means all hosts

    def view(self, reader: Reader) -> Reader:
        return reader.where({"host": self.hosts}) if self.hosts else reader


class RollupPlan:
    """Decides which parts of a period are read from roll-ups, and which from raw points.

    Raw points are read for the `edges`, which are the partial hours at both ends, and for the
    `gaps`. Within these, the hours in `replaced` are read from roll-ups after all. The reader may
    be filtered by host, but by no other tag. A read that is grouped by SLICE is cut into `slices`.
    """

    def __init__(self, reader: Reader, period: Period, slices: Sequence[Slice] = ()) -> None:
        self._reader, self.period = reader, period
        whole = Slice(slice_name(period.start_ns), period)
        self.slices = slices or [whole]
        self._hours = _whole_hours(period)
        self._arrivals = self._count_arrivals()
        self._unsliced, self._sliced = map(self._edges_and_hours, ([whole], self.slices))
        self.edges = [edge.period for edge in self._unsliced[0]]
        starts = (each.period.start_ns for each in self.slices[1:])
        # The hours in which one slice ends and another begins. Their roll-ups are of no use.
        self.split_hours = {hours_around(Period(t, t + 1)) for t in starts if t % HOUR}
        self.rolled_up: Period | None = None  # from the first hour with roll-ups to the last
        self.gaps = list(self._find_gaps()) if self._arrivals else []
        self.replaced: list[Gap] = []

    @classmethod
    def of_slices(cls, reader: Reader, slices: Sequence[Slice]) -> "RollupPlan":
        return cls(reader, span_of(slices), slices)

    def possible_overlaps(self) -> Iterator[Gap]:
        """Yields the periods and hosts in which two daemons may have run at once."""
        yield from self.gaps
        for edge in self.edges:
            hours = hours_around(edge)
            marks = self._reader.reduce(SUMS, _MARKS, hours, ["host"]) if self.rolled_up else []
            single_daemon_hosts = {
                mark.tag("host") for mark in marks if mark.fields.get("sums_opened") == 1
            }
            if not single_daemon_hosts:
                yield Gap(edge, ())
            elif other_hosts := sorted(
                {*self._reader.tag_values(GPU, "host", edge)} - single_daemon_hosts
            ):
                yield Gap(edge, other_hosts)

    def lacks_raw_start(self, raw: Period | None) -> bool:
        """Tells whether the first hours have only roll-ups. `raw` is the raw points' extent."""
        return bool(self.rolled_up and (not raw or raw.start_ns >= self.rolled_up.start_ns + HOUR))

    def is_outdated(self) -> bool:
        """Tells whether roll-ups have arrived since planning. They could count twice or never."""
        return bool(self._arrivals) and self._arrivals != self._count_arrivals()

    def reduce(
        self,
        reader: Reader,
        measurement: str,
        wanted: Mapping[str, Reduce],
        by: Sequence[str],
        step_ns: int = 0,
    ) -> list[Point]:
        """Returns what `Reader.reduce` would return, using roll-ups where it can."""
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
        """Yields what `Reader.parts` would yield, using roll-ups where it can.

        InfluxQL cannot leave a span of time out of a query. So all roll-ups are read, and those of
        the gaps are yielded again as negative parts.
        """
        of_rollups = {
            name: Reduce("max" if how == "max" else "sum", SUMMED[measurement][how, field].name)
            for name, (how, field) in wanted.items()
        }
        additive = {name: each for name, each in of_rollups.items() if each.function == "sum"}
        rollups = SUMS_OF[measurement]
        by_slice, tags = SLICE in by, [tag for tag in by if tag != SLICE]
        edges, hours = self._sliced if by_slice else self._unsliced
        # Each read has a reader, a measurement, its reductions, its pieces of time and a sign.
        reads = [(reader, measurement, wanted, edges, 1)]
        if self.rolled_up:
            reads_user_rollups = measurement == PROCESS and _DETAILED_TAGS.isdisjoint(
                [*by, *reader.filters]
            )
            # Hosts share the series of the users' roll-ups. Only nanoseconds keep them apart.
            reads_user_rollups &= reader.keeps_nanoseconds
            reads.append(
                (reader, USER_SUMS if reads_user_rollups else rollups, of_rollups, hours, 1)
            )
        for gap in self.gaps:
            pieces = pieces_within(hours, gap.period)
            reads.append((gap.view(reader), measurement, wanted, pieces, 1))
            reads.append((gap.view(reader), rollups, additive, pieces, -1))
        for hour in self.replaced:
            raw_additive = {name: wanted[name] for name in additive}
            pieces = [pieces_within(self.slices, hour.period)[0]._replace(period=hour.period)]
            reads.append((hour.view(reader), rollups, of_rollups, pieces, 1))
            reads.append((hour.view(reader), measurement, raw_additive, pieces, -1))
        # All reads begin here, so that a server can work on several at once.
        begun = [
            (read_slices(view, source, reductions, pieces, tags, step_ns), sign)
            for view, source, reductions, pieces, sign in reads
        ]
        return (
            Point(
                measurement,
                (*own_tags, (SLICE, name)) if by_slice else own_tags,
                fields if sign > 0 else {field: -value for field, value in fields.items()},
                time_ns if step_ns else self.period.start_ns,
            )
            for found, sign in begun
            for name, (_, own_tags, fields, time_ns) in found
        )

    def _edges_and_hours(self, slices: Sequence[Slice]) -> tuple[list[Slice], list[Slice]]:
        """Divides the slices into what is read from raw points, and their whole hours."""
        edges, hours = [], []
        for name, period in slices:
            whole = _whole_hours(period)
            if self._arrivals and whole.seconds > 0:
                hours.append(Slice(name, whole))
                ends = Period(period.start_ns, whole.start_ns), Period(whole.end_ns, period.end_ns)
                edges += [Slice(name, end) for end in ends if end.seconds]
            else:
                edges.append(Slice(name, period))
        return edges, hours

    def _count_arrivals(self) -> list[Point]:
        return (
            self._reader.reduce(SUMS, _ARRIVALS, self._hours, []) if self._hours.seconds > 0 else []
        )

    def _find_gaps(self) -> Iterator[Gap]:
        """Finds the hours that one daemon did not record whole and alone. Sets `rolled_up`."""
        good_hours: defaultdict[str, set[int]] = defaultdict(set)
        marks = self._read_marks()
        for (host, hour_ns), is_whole in marks.items():
            own = good_hours[host]
            if is_whole:
                own.add(hour_ns)
        for host, hour_ns in self._short_hours() if may_deduplicate(self._reader) else ():
            good_hours[host].discard(hour_ns)
        if marked := [hour_ns for _, hour_ns in marks]:
            self.rolled_up = Period(min(marked), max(marked) + HOUR)
        hosts = {*good_hours, *self._reader.tag_values(GPU, "host", self._hours)}
        for gap in self._gaps_between(good_hours, hosts):
            for host, hour_ns in self._hours_without_raw_points(gap, marks):
                good_hours[host].add(hour_ns)
        for gap in self._gaps_between(good_hours, hosts):
            if raw := gap.view(self._reader).extent(gap.period):
                yield gap._replace(period=Period(_hour_start(raw.start_ns), gap.period.end_ns))

    def _read_marks(self) -> dict[tuple[str, int], bool]:
        """Tells for each marked host and hour whether one daemon alone had the whole hour."""
        if self._reader.keeps_nanoseconds:  # no mark is stored twice, and rows are faster than sums
            points = self._reader.rows(SUMS, ["host"], list(_MARKS), self._hours)
        else:
            points = self._reader.parts(SUMS, _MARKS, self._hours, ["host"], HOUR)
        marks: dict[tuple[str, int], Fields | None] = {}  # None if a kind of mark came twice
        for _, tags, fields, time_ns in points:
            key = (tags[0][1] if tags else "", time_ns - time_ns % HOUR)
            if (earlier := marks.setdefault(key, fields)) and earlier is not fields:
                marks[key] = earlier | fields if earlier.keys().isdisjoint(fields) else None
        return {key: fields == _WHOLE_HOUR for key, fields in marks.items()}

    def _gaps_between(self, good_hours: Mapping[str, set[int]], hosts: set[str]) -> list[Gap]:
        hosts_by_gap = defaultdict(list)
        for host in sorted(hosts):
            for period in _uncovered_periods(sorted(good_hours[host]), self._hours):
                hosts_by_gap[period].append(host)
        return [
            Gap(period, gap_hosts if len(gap_hosts) < len(hosts) else ())
            for period, gap_hosts in hosts_by_gap.items()
        ]

    def _hours_without_raw_points(
        self, gap: Gap, marks: Collection[tuple[str, int]]
    ) -> set[tuple[str, int]]:
        """Returns each host and hour of a gap for which the roll-ups are all that is known.

        Raw points go first when the spool or the local history is full, or an admin deletes them.
        """
        hours = range(gap.period.start_ns, gap.period.end_ns, HOUR)
        hosts = gap.hosts or {host for host, _ in marks}
        marked = {
            (host, hour_ns) for host in hosts for hour_ns in hours if (host, hour_ns) in marks
        }
        if not marked:
            return marked
        times = [hour_ns for _, hour_ns in marked]
        period = Period(min(times), max(times) + HOUR)
        raw = raw_seconds(reader := gap.view(self._reader), period)
        if may_deduplicate(reader):  # there, queries/deduplication.py judges a partial loss
            return marked - raw.keys()
        return (marked - raw.keys()) | (marked & partly_dropped(reader, period, raw))

    def _short_hours(self) -> Iterator[tuple[str, int]]:
        """Yields each host and hour in which a GPU's roll-up is not of the whole hour.

        Deduplication can merge the marks of two daemons, so that only the whole one's are left.
        """

        def short(reader: Reader, step_ns: int) -> Iterator[tuple[str, int]]:
            for part in reader.parts(GPU_SUMS, _LEAST_BOOKED, self._hours, ["host"], step_ns):
                if part.fields["least"] < WHOLE_HOUR_SECONDS:
                    yield part.tag("host") or "", part.time_ns

        hosts = {host for host, _ in short(self._reader, 0)}
        return short(self._reader.where({"host": hosts}), HOUR)


def hours_around(period: Period) -> Period:
    """Returns the whole hours that the period touches."""
    return Period(_hour_start(period.start_ns), _hour_start(period.end_ns - 1) + HOUR)


def has_only_rollups(reader: Reader, time_ns: int) -> bool:
    """Tells whether the raw points of this hour have been deleted, while its roll-ups remain."""
    hour = Period(_hour_start(time_ns), _hour_start(time_ns) + HOUR)
    return bool(reader.reduce(SUMS, _ARRIVALS, hour, [])) and not reader.extent(hour)


def has_dropped_points(reader: Reader, time_ns: int) -> bool:
    """Tells whether this time lies inside an hour that has lost some of its raw points."""
    hour = Period(_hour_start(time_ns), _hour_start(time_ns) + HOUR)
    if time_ns == hour.start_ns or may_deduplicate(reader):
        return False
    is_marked = bool(reader.reduce(SUMS, _ARRIVALS, hour, []))
    return is_marked and bool(partly_dropped(reader, hour, raw_seconds(reader, hour)))


def _whole_hours(period: Period) -> Period:
    return Period(-(-period.start_ns // HOUR) * HOUR, _hour_start(period.end_ns))


def _hour_start(time_ns: int) -> int:
    return time_ns - time_ns % HOUR


def _uncovered_periods(hours_ns: list[int], within: Period) -> Iterator[Period]:
    """Yields the parts of `within` that none of these sorted hours covers."""
    start_ns = within.start_ns
    for hour_ns in (*hours_ns, within.end_ns):
        if hour_ns > start_ns:
            yield Period(start_ns, hour_ns)
        start_ns = hour_ns + HOUR
