"""Reads the job record: each part with its labels, its amounts, and its amounts in a period."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from gpumon.accounting.amounts import Amounts
from gpumon.jobs.parts import (
    FIRST,
    LAST,
)
from gpumon.model.catalogue import CATALOGUE, JOB_PART, JOB_PROGRESS, TAGS
from gpumon.model.periods import HOUR, Period
from gpumon.model.points import Point
from gpumon.model.resource_fields import RESOURCE_FIELDS
from gpumon.queries.job_part import JobPart, amounts_of, part_of
from gpumon.queries.part_search import (
    first_id_sums,
    hosts_with_other_starts,
    hours_before,
    latest_hours,
)
from gpumon.storage.reader import Reader

MAX_IDS_IN_QUERY = 50
MAX_HOSTS_BY_ID = 8
_SLOT_TAGS = ("host", *TAGS[JOB_PROGRESS])
# Lists of jobs do not need the cores and RAM, and would be slower with them.
PART_FIELDS, _PROGRESS_FIELDS = (
    [name for name in CATALOGUE[each] if name not in RESOURCE_FIELDS]
    for each in (JOB_PART, JOB_PROGRESS)
)

PartKey = tuple[str, int]  # the host and the part's ID
Parts = dict[PartKey, JobPart]


def read_parts(
    reader: Reader, period: Period, fields: Sequence[str] = PART_FIELDS
) -> Iterator[JobPart]:
    """Gives the parts that were booked in the period, each with its amounts up to the end.

    Each part has a snapshot at its start, at each whole hour and at its end. So only the last
    snapshots are read for the whole period, and the others for the hours around its ends.
    The reads begin at once, so that a server works while the caller does something else.
    """
    if not reader.keeps_events:
        return iter(())
    store = _Record(reader, fields)
    id_sums = reader.begin(lambda: first_id_sums(reader, period))
    last = store.snapshots(period, LAST)
    at_start, at_end = map(store.begin_parts_at, period)
    return _parts_in(reader, period, last, at_start, at_end, id_sums)


def _parts_in(
    reader: Reader,
    period: Period,
    last: Iterator[Point],
    at_start: Callable[[], Parts],
    at_end: Callable[[], Parts],
    id_sums: Callable[[], Mapping[str, float | None]],
) -> Iterator[JobPart]:
    store, (start_ns, end_ns) = _Record(reader), period
    parts = store.newest(last)
    before = {key: part for key, part in at_start().items() if not part.ending}
    still_open = {
        key: part
        for key, part in at_end().items()
        if key not in parts and (not part.ending or part.end_ns >= start_ns)
    }
    # The recorder of a part that is still missing was killed, some time before the period's end.
    known = (key for key in chain(parts, still_open) if key not in before)
    hosts = hosts_with_other_starts(id_sums(), known)
    begun = dict(_Record(reader.where({"host": hosts})).job_ids(period, FIRST))
    begun |= {key: part.id for key, part in before.items()}
    missing = {k: job for k, job in begun.items() if k not in parts and k not in still_open}
    killed = store.newest(store.snapshots_of(missing.items(), hours_before(start_ns)[0], end_ns))
    killed = {key: part for key, part in killed.items() if key in missing}
    store.add_progress(killed, end_ns)
    parts |= {key: p for key, p in (still_open | killed).items() if p.end_ns >= start_ns}
    for key, part in parts.items():
        earlier = before.get(key)
        part.in_period = part.amounts.minus(earlier.amounts) if earlier else part.amounts
        # A part's first snapshots may be past the store's retention.
        if part.is_carried_over or (part.host in hosts and key not in begun):
            part.in_period = whole_or_unknown(part, period)
    yield from parts.values()


def begin_parts_at(reader: Reader, time_ns: int) -> Callable[[], Parts]:
    """Begins to read the parts that were open at this time, with their amounts until then."""
    return _Record(reader).begin_parts_at(time_ns)


def with_labels(reader: Reader, parts: Sequence[JobPart]) -> list[JobPart]:
    """Takes parts of which only some fields were read. Gives each as its newest snapshot has it."""
    ends = [part.end_ns for part in parts]
    period = Period(hours_before(min(ends)).start_ns, max(ends) + 1)
    store = _Record(reader.where({"host": {part.host for part in parts}}))
    found = store.newest(store.snapshots(period))
    return [found.get(part.key, part) for part in parts]


def whole_or_unknown(part: JobPart, period: Period) -> Amounts | None:
    """Returns the amounts in the period, for a part of which only the total is stored."""
    if part.end_ns < period.start_ns or part.start_ns >= period.end_ns:
        return Amounts(0.0)
    is_inside = part.start_ns >= period.start_ns and part.end_ns < period.end_ns
    return part.amounts if is_inside else None


def find_jobs(reader: Reader, period: Period, *snapshots: str) -> Iterator[tuple[PartKey, str]]:
    """Yields the key and the job's ID of each snapshot of these kinds. It reads little."""
    return _Record(reader).job_ids(period, *snapshots) if reader.keeps_events else iter(())


def parts_of_jobs(
    reader: Reader, found: Iterable[tuple[PartKey, str]], period: Period
) -> list[JobPart]:
    """Returns all parts that the period has of these jobs on these hosts."""
    if not (found := list(found)):
        return []
    store = _Record(reader.without_texts())
    parts = store.newest(store.snapshots_of(found, *period))
    store.add_progress(parts, period.end_ns)
    return list(parts.values())


class _Record:
    """The queries on one store's record."""

    def __init__(self, reader: Reader, fields: Sequence[str] = PART_FIELDS) -> None:
        self._reader, self._fields = reader, fields
        self._tags: list[str] | None = None

    def snapshots(self, period: Period, *kinds: str) -> Iterator[Point]:
        return self._rows(self._of_kinds(kinds), period)

    def begin_parts_at(self, time_ns: int) -> Callable[[], Parts]:
        """Reads the parts that have a snapshot shortly before this time, as they were then."""
        snapshots = self.snapshots(hours_before(time_ns))

        def read() -> Parts:
            self.add_progress(parts := self.newest(snapshots), time_ns)
            return parts

        return self._reader.begin(read)

    def job_ids(self, period: Period, *kinds: str) -> Iterator[tuple[PartKey, str]]:
        for row in self._of_kinds(kinds).rows(JOB_PART, ["host"], ["part_id", "job_id"], period):
            if len(row.fields) == 2:
                yield (row.tag("host") or "", row.fields["part_id"]), row.fields["job_id"]

    def snapshots_of(
        self, found: Iterable[tuple[PartKey, str]], start_ns: int, end_ns: int
    ) -> Iterator[Point]:
        """Yields snapshots of these jobs on these hosts, among them each found part's newest."""
        wanted, period = dict(found), Period(start_ns, end_ns)
        # A condition on a field is slow, so most parts of many hosts are picked out here.
        for read in (self._latest_snapshots, self._last_snapshots):
            if len(hosts := {host for host, _ in wanted}) > MAX_HOSTS_BY_ID:
                keyed = ((_key(each), each) for each in read(hosts, period))
                own = [(key, each) for key, each in keyed if key in wanted]
                for key, snapshot in own:
                    wanted.pop(key, None)
                    yield snapshot
        by_host = defaultdict(set)
        for (host, _), job_id in wanted.items():
            by_host[host].add(job_id)
        for host, job_ids in by_host.items():
            ids = sorted(job_ids)
            for first in range(0, len(ids), MAX_IDS_IN_QUERY):
                view = self._reader.having("job_id", *ids[first : first + MAX_IDS_IN_QUERY])
                yield from self._rows(view.where({"host": [host]}), period)

    def newest(self, snapshots: Iterable[Point]) -> Parts:
        parts: Parts = {}
        for snapshot in snapshots:
            if "part_id" in snapshot.fields and "job_id" in snapshot.fields:
                part = part_of(snapshot)
                old = parts.setdefault(key := (part.host, snapshot.fields["part_id"]), part)
                if _order(part) > _order(old):
                    parts[key] = part
        return parts

    def add_progress(self, parts: Mapping[PartKey, JobPart], end_ns: int) -> None:
        """Adds what each open part booked after its newest snapshot, and before `end_ns`."""
        by_hour: defaultdict[int, Parts] = defaultdict(dict)
        for key, part in parts.items():
            if not part.ending:
                by_hour[(part.end_ns // HOUR + part.ends_hour) * HOUR][key] = part
        for hour_ns, own in by_hour.items():
            if hour_ns < end_ns:
                self._add_hours_progress(own, Period(hour_ns, min(hour_ns + HOUR, end_ns)))

    def _add_hours_progress(self, parts: Mapping[PartKey, JobPart], period: Period) -> None:
        fields = _PROGRESS_FIELDS
        # Only snapshots have the labels and this tag.
        view = self._reader.without_texts().without_filter("part_has_tags")
        view = view.where({"host": {host for host, _ in parts}})
        newest = view.newest(JOB_PROGRESS, fields, period, _SLOT_TAGS)
        updated = _take_progress(parts, newest)
        # A later part may have taken the series of a part whose recorder was killed.
        written = {
            (point.tag("host"), point.tag("uuid"), point.tag("part_slot")) for point in newest
        }
        hidden = defaultdict(list)
        for key, part in parts.items():
            if key not in updated and (part.host, part.uuid, part.slot) in written:
                hidden[part.host].append(part)
        for host, own in hidden.items():
            slots = {"uuid": {p.uuid or "" for p in own}, "part_slot": {p.slot for p in own}}
            series = view.where({"host": [host], **slots})
            _take_progress(parts, series.rows(JOB_PROGRESS, ["host"], fields, period))

    def _latest_snapshots(self, hosts: Collection[str], period: Period) -> Iterator[Point]:
        for hours, own in latest_hours(self._reader, hosts, period).items():
            yield from self._rows(self._reader.where({"host": own}), hours)

    def _last_snapshots(self, hosts: Collection[str], period: Period) -> Iterator[Point]:
        return self._rows(self._of_kinds([LAST]).where({"host": hosts}), period)

    def _of_kinds(self, kinds: Collection[str]) -> Reader:
        return self._reader.where({"part_snapshot": kinds}) if kinds else self._reader

    def _rows(self, view: Reader, period: Period) -> Iterator[Point]:
        if self._tags is None:
            self._tags = self._reader.tag_names(JOB_PART)
        fields = [name for name in self._fields if name not in self._tags]
        return view.rows(JOB_PART, self._tags, fields, period) if self._tags else iter(())


def _key(point: Point) -> PartKey:
    return point.tag("host") or "", point.fields.get("part_id", -1)


def _order(part: JobPart) -> tuple[int, bool, bool]:
    return part.end_ns, bool(part.ending), part.ends_hour


def _take_progress(parts: Mapping[PartKey, JobPart], points: Iterable[Point]) -> set[PartKey]:
    """Returns the keys of the parts that have a point."""
    found = set()
    for point in points:
        if part := parts.get(key := _key(point)):
            found.add(key)
            if point.time_ns > part.end_ns:
                part.amounts, part.end_ns = amounts_of(point.fields), point.time_ns
    return found
