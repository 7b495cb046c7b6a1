"""The interface for reading stored points, which is the same for every store."""

import contextlib
import copy
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Literal, NamedTuple, TypeVar

from gpumon.model.catalogue import CATALOGUE, EVENT, TAGS
from gpumon.model.errors import Failure
from gpumon.model.events import EventKind
from gpumon.model.periods import Period
from gpumon.model.points import Fields, Point, Tags

EVENT_TAGS = ("host", *TAGS[EVENT])
PAGE_POINTS = 5000
ASK_FOR_LESS = "Ask for a shorter period, or for one --hostname."
_MERGE_FUNCTIONS: dict[str, Callable[..., Any]] = {"sum": sum, "count": sum, "min": min, "max": max}


View = TypeVar("View", bound="Reader")
Found = TypeVar("Found")


class Reduce(NamedTuple):
    """An aggregate function of one field."""

    function: Literal["sum", "count", "mean", "min", "max"]
    field: str


def parts_of(wanted: Reduce) -> list[Reduce]:
    """Splits a mean into a sum and a count, which can be merged. Other functions stay whole."""
    if wanted.function == "mean":
        return [Reduce("sum", wanted.field), Reduce("count", wanted.field)]
    return [wanted]


def merged(parts: Iterable[Point], wanted: Mapping[str, Reduce]) -> list[Point]:
    """Turns the result of `Reader.parts` for `mergeable(wanted)` into that of `Reader.reduce`."""
    merges = {name: _MERGE_FUNCTIONS[each.function] for name, each in mergeable(wanted).items()}
    groups: defaultdict[tuple[str, Tags, int], Fields] = defaultdict(dict)
    for measurement, tags, fields, time_ns in parts:
        totals = groups[measurement, tags, time_ns]
        for name, value in fields.items():
            totals[name] = merges[name]((totals[name], value)) if name in totals else value
    sources = {name: ["_".join(part) for part in parts_of(each)] for name, each in wanted.items()}
    return [
        Point(measurement, tags, _final_values(sources, totals), time_ns)
        for (measurement, tags, time_ns), totals in sorted(groups.items())
    ]


def mergeable(wanted: Mapping[str, Reduce]) -> dict[str, Reduce]:
    """Returns the aggregates to ask a store for, named FUNCTION_FIELD. None of them is a mean."""
    return {"_".join(part): part for each in wanted.values() for part in parts_of(each)}


def _final_values(sources: Mapping[str, Sequence[str]], totals: Fields) -> Fields:
    """Each value has one source in `totals`. A mean has two: its sum and its count."""
    fields = {}
    for name, own in sources.items():
        if (value := totals.get(own[0])) is None:
            continue
        if len(own) == 1:
            fields[name] = value
        elif count := totals.get(own[1]):
            fields[name] = value / count
    return fields


class ReadFault(Enum):
    """The causes of a failed read that callers act on. Other causes are HTTP statuses."""

    NO_PERMISSION = auto()  # the login may not read, though it may be able to write
    NO_DATABASE = auto()


class CannotAnswer(Failure):
    """The store works, but does not keep the data that the query needs."""


class OwnersHidden(Failure):
    """The query asks for a user, command or job, and the reader hides these."""

    def __init__(self) -> None:
        super().__init__("Users, commands and jobs are hidden.")


class Reader(ABC):
    """Reads the points of one series name.

    A point has only the tags that were asked for, and no field for an unknown value. Any thread may
    call any method. Each call sees everything that is stored by then, or raises Failure.
    """

    keeps_events = True
    keeps_nanoseconds = True

    def __init__(self, series: str, place: str) -> None:
        self.series = series
        self.place = place  # names the store in messages
        self.filters: Mapping[str, frozenset[str]] = {}  # the allowed values, by tag
        self.texts: Mapping[str, frozenset[str]] = {}  # the allowed texts, by field
        self.needs_unbooked_jobs = True
        self.step_origin_ns = 0  # a time at which a step of `reduce` begins
        self.remark: str | None = None  # tells the user why data may be missing
        self.own_history: Reader | None = None  # has the runs of a user who cannot write here
        self.deadline: float | None = None  # in time.monotonic(); later reads fail

    def is_overdue(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline

    def hides(self, name: str) -> bool:
        """Tells whether this reader refuses to filter or group by a tag of this name."""
        return False

    def refuse_hidden(self, names: Iterable[str]) -> None:
        if any(map(self.hides, names)):
            raise OwnersHidden

    def where(self: View, tags: Mapping[str, Collection[str]]) -> View:
        """Returns a view of the points that have one of the given values in each given tag."""
        view = copy.copy(self)
        view.filters = dict(self.filters)
        for tag, values in tags.items():
            wanted = frozenset(values) - {""}  # no tag is empty
            view.filters[tag] = self.filters.get(tag, wanted) & wanted
        return view

    def without_filter(self: View, tag: str) -> View:
        """Returns a view that takes any value of this tag."""
        view = copy.copy(self)
        view.filters = {name: values for name, values in self.filters.items() if name != tag}
        return view

    def having(self, field: str, *texts: str) -> "Reader":
        """Returns a view of the raw points that have one of these texts in this field."""
        view = copy.copy(self)
        view.texts = {**self.texts, field: frozenset(texts)}
        return view

    def without_texts(self) -> "Reader":
        """Returns a view without the conditions of `having`."""
        view = copy.copy(self)
        view.texts = {}
        return view

    def of_booked_jobs(self) -> "Reader":
        """Returns a view whose aggregates may leave out a job that has no held time in the period.

        A store in which each job is a series reads this faster.
        """
        view = copy.copy(self)
        view.needs_unbooked_jobs = False
        return view

    def with_steps_from(self: View, time_ns: int) -> View:
        """Returns a view in which a step begins at this time, such as a local midnight."""
        view = copy.copy(self)
        view.step_origin_ns = time_ns
        return view

    def _step_start_ns(self, time_ns: int, step_ns: int) -> int:
        return time_ns - (time_ns - self.step_origin_ns) % step_ns

    def begin(self, read: Callable[[], Found]) -> Callable[[], Found]:
        """Returns a function that gives the result of `read`. A server may work on it meanwhile."""
        return read

    def with_own_history(self) -> list["Reader"]:
        """Returns this reader and, if there is one, the user's history with the same filters."""
        if not self.own_history:
            return [self]
        own = self.own_history.where(self.filters)
        own.texts = self.texts
        return [self, own]

    @contextlib.contextmanager
    def snapshot(self) -> Iterator["Reader"]:
        """Yields a view for one thread. If the store allows it, all its reads see the same data."""
        yield self

    def why_not(self, measurement: str, wanted: Reduce, period: Period) -> str | None:
        """Returns why `reduce` would refuse this aggregate, or None if it can answer."""
        if (metric := CATALOGUE[measurement].get(wanted.field)) is None:
            return f"gpumon stores no field {wanted.field!r}. See the metrics page for the names."
        if metric.type is str:
            return f"{metric.name} is text, and has no {wanted.function}. Ask for the newest."
        return None

    def reduce(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int = 0,
    ) -> list[Point]:
        """Returns a point of aggregates for each group of tags, and each step that has data."""
        return merged(self.parts(measurement, mergeable(wanted), period, by, step_ns), wanted)

    def parts(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int = 0,
    ) -> Iterator[Point]:
        """Works like `reduce` in little memory, but without means. A group can come in parts."""
        with self.snapshot() as reader:
            reader._refuse_unanswerable(measurement, wanted, period)
            yield from reader._parts(measurement, wanted, period, by, step_ns)

    def _refuse_unanswerable(
        self, measurement: str, wanted: Mapping[str, Reduce], period: Period
    ) -> None:
        for each in wanted.values():
            if reason := self.why_not(measurement, each, period):
                raise CannotAnswer(reason)

    def events(self, period: Period, limit: int, kinds: Collection[EventKind] = ()) -> list[Point]:
        """Returns the newest `limit` events, oldest first. Empty `kinds` means all kinds."""
        reader = self.where({"kind": [kind.value for kind in kinds]}) if kinds else self
        found = (
            event
            for each in reader.with_own_history()
            for event in each._page(EVENT, EVENT_TAGS, period, limit, is_newest_first=True)[::-1]
        )
        return sorted(found, key=lambda event: (event.time_ns, event.tags))[-limit:]

    def points(self, measurement: str, tags: Sequence[str], period: Period) -> Iterator[Point]:
        """Yields every point that is not rolled up, oldest first. It reads a page at a time."""
        limit = PAGE_POINTS
        while len(page := self._page(measurement, tags, period, limit)) == limit:
            # More points may have the same time as the last one, so that time is read again.
            period = period._replace(start_ns=page[-1].time_ns)
            complete = [point for point in page if point.time_ns < period.start_ns]
            limit = limit if complete else 2 * limit
            yield from complete
        yield from page

    def rows(
        self, measurement: str, tags: Sequence[str], fields: Sequence[str], period: Period
    ) -> Iterator[Point]:
        """Works like `points`, but faster: it reads only these fields, and in no order."""
        for point in self.points(measurement, tags, period):
            if own := {name: point.fields[name] for name in fields if name in point.fields}:
                yield point._replace(fields=own)

    @abstractmethod
    def tag_names(self, measurement: str) -> list[str]:
        """Returns every tag name that the measurement has ever had."""

    @abstractmethod
    def tag_values(self, measurement: str, tag: str, period: Period) -> list[str]:
        """Returns the tag's values in the period. A store may add values of other times."""

    @abstractmethod
    def newest(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        """Returns each group's newest raw point that has the first of `fields`."""

    @abstractmethod
    def extent(self, period: Period) -> Period | None:
        """Returns the time from the period's first GPU point to just after its last."""

    def bucket_ns(self, time_ns: int) -> int:
        """Returns the length of the roll-up bucket that contains this time, or 0."""
        return 0

    @abstractmethod
    def series_names(self) -> list[str]:
        """Returns every series name in the store."""

    @abstractmethod
    def close(self) -> None:
        """Closes the reader and all its views."""

    @abstractmethod
    def _parts(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> Iterator[Point]: ...

    @abstractmethod
    def _page(
        self,
        measurement: str,
        tags: Sequence[str],
        period: Period,
        limit: int,
        is_newest_first: bool = False,
    ) -> list[Point]:
        """Returns the first `limit` points in the order of time, with all their fields."""
