"""The one way to read stored points, from any store alike."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from gpumon.model.catalogue import CATALOGUE, EVENT, TAGS
from gpumon.model.errors import Failure
from gpumon.model.events import EventKind
from gpumon.model.periods import Period
from gpumon.model.points import Point

EVENT_TAGS = ("host", *TAGS[EVENT])


class Reduce(NamedTuple):
    function: Literal["sum", "mean", "min", "max"]
    field: str


class CannotAnswer(Failure):
    """The store works, but does not keep what the question needs."""


class Reader(ABC):
    """Reads one series name. Points come with the tags asked for; what is unknown is absent.

    Any thread may call any method. Each call sees all that is stored by then, or raises Failure.
    """

    def __init__(self, series: str, place: str) -> None:
        self.series = series
        self.place = place  # for messages
        self.filters: Mapping[str, frozenset[str]] = {}

    def where(self, tags: Mapping[str, Collection[str]]) -> "Reader":
        """A view of the points that have one of the given values in each of these tags."""
        view = copy.copy(self)
        view.filters = dict(self.filters)
        for tag, values in tags.items():
            wanted = frozenset(values) - {""}  # no tag is empty
            view.filters[tag] = self.filters.get(tag, wanted) & wanted
        return view

    @contextlib.contextmanager
    def snapshot(self) -> Iterator["Reader"]:
        """For one thread: a view whose answers agree with each other, if the store has such."""
        yield self

    def why_not(self, measurement: str, wanted: Reduce, period: Period) -> str | None:
        """Why `reduce` would refuse this; None if it can answer."""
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
        """A point for each group of tags and, with a step, each multiple of it that has data."""
        with self.snapshot() as reader:
            for each in wanted.values():
                if reason := reader.why_not(measurement, each, period):
                    raise CannotAnswer(reason)
            return reader._reduce(measurement, wanted, period, by, step_ns)

    def events(self, period: Period, limit: int, kinds: Collection[EventKind] = ()) -> list[Point]:
        """The newest `limit` events of these kinds, or of any; oldest first."""
        reader = self.where({"kind": [kind.value for kind in kinds]}) if kinds else self
        return reader._newest_events(period, limit)[::-1]

    @abstractmethod
    def newest(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        """Each group's newest point that has the first of `fields` and is not rolled up."""

    @abstractmethod
    def extent(self, period: Period) -> Period | None:
        """From the period's first GPU point to just after its last."""

    def bucket_ns(self, time_ns: int) -> int:
        """The length of the roll-up that holds this time, or 0."""
        return 0

    @abstractmethod
    def series_names(self) -> list[str]:
        """Every series name in the store."""

    @abstractmethod
    def close(self) -> None:
        """Closes its views too."""

    @abstractmethod
    def _reduce(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> list[Point]: ...

    @abstractmethod
    def _newest_events(self, period: Period, limit: int) -> list[Point]:
        """Newest first, with EVENT_TAGS."""
