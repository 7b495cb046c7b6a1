"""A view of a store that cannot tell who held a GPU. `--web_hide_owners` reads through it."""

import contextlib
import copy
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from gpumon.accounting.holders import HIDDEN
from gpumon.model import catalogue
from gpumon.model.catalogue import CATALOGUE, EVENT, OWNER_TAGS
from gpumon.model.events import FAULT_KINDS, EventKind
from gpumon.model.periods import Period
from gpumon.model.points import Point, Tags
from gpumon.storage.influx import texts
from gpumon.storage.reader import Found, OwnersHidden, Reader, Reduce

_GPU_OWNERS = {"drained_by", "claimed_by", "waiting_queue"}
# These two tables list what may be read, so that whatever a later release adds is hidden.
# The first has the measurements, each with those of its text fields that never name an owner.
_VISIBLE_TEXTS: Mapping[str, Collection[str]] = {
    catalogue.GPU: CATALOGUE[catalogue.GPU].keys() - _GPU_OWNERS,
    catalogue.MIG: CATALOGUE[catalogue.MIG].keys(),
    catalogue.PROCESS: ("mig_instances",),
    catalogue.HOST: (),
    catalogue.NETWORK: ("rdma_link_layer",),
    catalogue.EVENT: ("message", "health_reason", "problem_reason"),
    # An agent's `problem_reason` quotes errors, and an error can quote a holder.
    catalogue.AGENT: ("host_health_reason", "gpumon_version"),
    catalogue.GPU_SUMS: (),
    catalogue.PROCESS_SUMS: (),
    catalogue.USER_SUMS: (),
    catalogue.SUMS: (),
    catalogue.BOARD: CATALOGUE[catalogue.BOARD].keys(),
    catalogue.PRESENCE: (),
}
_VISIBLE_EVENTS = (
    *(*FAULT_KINDS, EventKind.GPU_RECOVERED, EventKind.HEALTH_CHANGED, EventKind.CLOCK_STEP),
    *(EventKind.DRIVER_UP, EventKind.DRIVER_RELEASED, EventKind.DRIVER_RESUMED),
)
_HIDDEN_NUMBERS = {"fault_holder_count"}
_VISIBLE_FIELDS = {
    measurement: {
        name for name, row in CATALOGUE[measurement].items() if row.type is not str or name in shown
    }
    - _HIDDEN_NUMBERS
    for measurement, shown in _VISIBLE_TEXTS.items()
}


def _letters_of(name: str) -> str:
    """Returns what all spellings of a name share. Prometheus takes `job-id` for `job_id`."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


# InfluxQL takes a field where a tag is expected, so the hidden fields are listed too.
_HIDDEN_FIELDS = {*CATALOGUE[catalogue.PROCESS], *CATALOGUE[EVENT], *_GPU_OWNERS}.difference(
    *_VISIBLE_FIELDS.values()
)
_HIDDEN_NAMES = {*map(_letters_of, (*OWNER_TAGS, *_HIDDEN_FIELDS, "job", "group", "account"))}
_HIDDEN_USER = ("user", dict(HIDDEN)["user"])


class OwnerlessReader(Reader):
    """Reads another reader's points without their owners. All amounts stay as they are.

    It leaves out the events of jobs and runs, and the text fields that can name an owner. It
    raises OwnersHidden for job points, and for any filter, grouping or list by an owner's tag.
    """

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.series, reader.place)
        self._reader = reader
        self.keeps_events, self.keeps_nanoseconds = reader.keeps_events, reader.keeps_nanoseconds
        self.filters, self.remark = reader.filters, reader.remark
        self.own_history = reader.own_history and OwnerlessReader(reader.own_history)

    def hides(self, name: str) -> bool:
        # VictoriaMetrics has all texts of a point in the labels that begin with texts.LABEL.
        return _letters_of(name) in _HIDDEN_NAMES or name.startswith(texts.LABEL)

    def where(self, tags: Mapping[str, Collection[str]]) -> "OwnerlessReader":
        self.refuse_hidden(tags)
        return super().where(tags)

    def having(self, field: str, *texts: str) -> Reader:
        if field not in _VISIBLE_FIELDS[catalogue.BOARD]:
            raise OwnersHidden
        return super().having(field, *texts)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator["OwnerlessReader"]:
        with self._source().snapshot() as snapshot:
            yield OwnerlessReader(snapshot)

    def of_booked_jobs(self) -> Reader:
        view = copy.copy(self)
        view._reader = self._reader.of_booked_jobs()
        return view

    def begin(self, read: Callable[[], Found]) -> Callable[[], Found]:
        return self._reader.begin(read)

    def newest(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        """Keeps holders apart: each has the user `hidden`, and a number in the tag `holder`."""
        source = self._source(measurement, [tag for tag in by if tag not in OWNER_TAGS])
        if fields[0] not in _VISIBLE_FIELDS[measurement]:
            raise OwnersHidden
        visible = [name for name in fields if name in _VISIBLE_FIELDS[measurement]]
        return list(_with_numbered_holders(source.newest(measurement, visible, period, by)))

    def points(self, measurement: str, tags: Sequence[str], period: Period) -> Iterator[Point]:
        source = self._source(measurement, tags)
        return map(_with_visible_fields, source.points(measurement, tags, period))

    def rows(
        self, measurement: str, tags: Sequence[str], fields: Sequence[str], period: Period
    ) -> Iterator[Point]:
        source = self._source(measurement, tags)
        if not _VISIBLE_FIELDS[measurement].issuperset(fields):
            raise OwnersHidden
        return source.rows(measurement, tags, fields, period)

    def parts(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int = 0,
    ) -> Iterator[Point]:
        return self._source(measurement, by).parts(measurement, wanted, period, by, step_ns)

    def tag_names(self, measurement: str) -> list[str]:
        names = self._source(measurement).tag_names(measurement)
        return [name for name in names if not self.hides(name)]

    def tag_values(self, measurement: str, tag: str, period: Period) -> list[str]:
        return self._source(measurement, [tag]).tag_values(measurement, tag, period)

    def why_not(self, measurement: str, wanted: Reduce, period: Period) -> str | None:
        return self._source(measurement).why_not(measurement, wanted, period)

    def extent(self, period: Period) -> Period | None:
        return self._source().extent(period)

    def bucket_ns(self, time_ns: int) -> int:
        return self._source().bucket_ns(time_ns)

    def series_names(self) -> list[str]:
        return self._reader.series_names()

    def close(self) -> None:
        self._reader.close()

    def _parts(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> Iterator[Point]:
        return self._source(measurement, by)._parts(measurement, wanted, period, by, step_ns)

    def _page(
        self,
        measurement: str,
        tags: Sequence[str],
        period: Period,
        limit: int,
        is_newest_first: bool = False,
    ) -> list[Point]:
        source = self._source(measurement, tags)
        page = source._page(measurement, tags, period, limit, is_newest_first)
        return [_with_visible_fields(point) for point in page]

    def _source(self, measurement: str = catalogue.GPU, tags: Iterable[str] = ()) -> Reader:
        """Returns the other reader with this view's filters, unless the read asks for owners."""
        if measurement not in _VISIBLE_FIELDS:
            raise OwnersHidden
        self.refuse_hidden(tags)
        source = self._reader.where(self.filters).with_steps_from(self.step_origin_ns)
        for field, wanted in self.texts.items():
            source = source.having(field, *wanted)
        if measurement == EVENT:
            return source.where({"kind": [kind.value for kind in _VISIBLE_EVENTS]})
        return source


def _with_visible_fields(point: Point) -> Point:
    visible = _VISIBLE_FIELDS[point.measurement]
    return point._replace(fields={n: v for n, v in point.fields.items() if n in visible})


def _with_numbered_holders(points: Iterable[Point]) -> Iterator[Point]:
    numbers: dict[Tags, int] = {}
    for point in points:
        if owner := tuple(tag for tag in point.tags if tag[0] in OWNER_TAGS):
            number = numbers.setdefault(owner, len(numbers))
            others = (tag for tag in point.tags if tag not in owner)
            point = point._replace(tags=(*others, _HIDDEN_USER, ("holder", str(number))))
        yield point
