"""The base class of the two PromQL readers: selectors, requests, and queries over time windows."""

import re
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from gpumon.model import catalogue
from gpumon.model.catalogue import CATALOGUE, GPU
from gpumon.model.errors import Failure
from gpumon.model.periods import DAY, HOUR, MINUTE, Period
from gpumon.model.points import Labels, Point, Tags, printable
from gpumon.storage.influx import admin
from gpumon.storage.influx.batches import batches, newest_of_each_group
from gpumon.storage.influx.client import Reply
from gpumon.storage.influx.server import Server, ServerPool
from gpumon.storage.promql.language import (
    MILLISECOND,
    Windows,
    label_name,
    one_of,
    time_parameter,
    windows,
)
from gpumon.storage.reader import ASK_FOR_LESS, Reader, ReadFault, Reduce

MIN_SPLIT_MS = 10 * MINUTE // MILLISECOND
# VictoriaMetrics fills the last minutes of a range query with older values. To avoid that, the
# query asks for earlier times and looks ahead with a negative offset.
SHIFT_MS = HOUR // MILLISECOND
# Every point has one of these fields. Asking for all fields would match far more series.
_KEY_FIELDS = {
    GPU: ("up",),
    catalogue.PROCESS: ("processes", "held_seconds"),
    catalogue.GPU_SUMS: ("interval_seconds",),
    catalogue.PROCESS_SUMS: ("held_seconds",),
    catalogue.EVENT: ("code",),
    catalogue.BOARD: ("driver_version",),  # a GeForce board has no counters
    catalogue.JOB_PART: ("part_id",),
    catalogue.JOB_PROGRESS: ("part_id",),
}
_LIMIT_IN_REPLY = re.compile(
    rb"-search\.max[\w*]+|too many samples|maximum resolution|not enough memory"
)
# A metric that ends like this shows that gpumon has written under that series name.
_SERIES_SUFFIXES = ("_host_memory_total_bytes", "_host_cpu_percent", "_agent_driver_up")

# The labels, and the start and the value of each window.
Series = tuple[dict[str, str], list[tuple[int, float]]]
Found = TypeVar("Found")


class LimitExceeded(Failure):
    """A query needs more series, samples or memory than the server allows."""


class PromqlReader(Reader):
    keeps_nanoseconds = False

    def __init__(self, servers: ServerPool, series: str, is_victoria: bool) -> None:
        admin.leave_write_path(servers)
        super().__init__(series, repr(servers.endpoint))
        self._servers, self._is_victoria = servers, is_victoria

    def close(self) -> None:
        self._servers.close()

    def has_points(self) -> bool:
        return bool(self.tag_values(GPU, "host", _all_time()))

    def tag_names(self, measurement: str) -> list[str]:
        names = self._list("labels", self._key_selectors(measurement), _all_time())
        return [name for name in names if self._is_tag(name)]

    def tag_values(self, measurement: str, tag: str, period: Period) -> list[str]:
        path = f"label/{quote(self._label(tag), safe='')}/values"
        return self._list(path, self._key_selectors(measurement), period)

    def series_names(self) -> list[str]:
        selector = f'{{__name__=~".+({"|".join(_SERIES_SUFFIXES)})",{self._source_matcher()}}}'
        names = self._list("label/__name__/values", [selector], _all_time())
        matches = (
            (name, suffix) for name in names for suffix in _SERIES_SUFFIXES if name.endswith(suffix)
        )
        return sorted({name.removesuffix(suffix) for name, suffix in matches})

    def newest(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        found = (view._newest_in_batch(measurement, fields, period, by) for view in batches(self))
        return newest_of_each_group(point for points in found for point in points)

    def extent(self, period: Period) -> Period | None:
        if (first := self._edge_ns(period, is_first=True)) is None:
            return None
        last = self._edge_ns(Period(first, period.end_ns), is_first=False)
        return Period(first, (last or first) + 1)

    def _parts(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> Iterator[Point]:
        for view in batches(self):
            yield from view._parts_in_batch(measurement, wanted, period, by, step_ns)

    @abstractmethod
    def _newest_in_batch(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> Iterable[Point]: ...

    @abstractmethod
    def _parts_in_batch(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> Iterator[Point]: ...

    @abstractmethod
    def _source_matcher(self) -> str:
        """Returns the matcher that separates this store's series from others on the server."""

    @abstractmethod
    def _is_tag(self, label: str) -> bool: ...

    @abstractmethod
    def _edge_time_in(self, period: Period, is_first: bool) -> int | None:
        """Returns the time of the period's first or last GPU point."""

    def _label(self, tag: str) -> str:
        return tag

    def _metric(self, measurement: str, field: str) -> str:
        return f"{Labels(self.series, ()).name(measurement)}_{field}"

    def _selector(self, measurement: str, fields: Iterable[str], *more: str) -> str | None:
        """Returns a selector for these fields, or None if no point can match the filters."""
        if not all(self.filters.values()):
            return None
        names = one_of("__name__", [self._metric(measurement, field) for field in fields])
        filters = (one_of(label_name(self._label(t)), v) for t, v in self.filters.items())
        return f"{{{','.join([names, self._source_matcher(), *filters, *more])}}}"

    def _key_selector(self, measurement: str) -> str | None:
        numbers = (name for name, row in CATALOGUE[measurement].items() if row.type is not str)
        return self._selector(measurement, _KEY_FIELDS.get(measurement, numbers))

    def _key_selectors(self, measurement: str) -> Iterator[str]:
        return filter(None, (view._key_selector(measurement) for view in batches(self)))

    def _tags(self, labels: Mapping[str, str], by: Sequence[str]) -> Tags:
        return tuple((tag, printable(v)) for tag in by if (v := labels.get(self._label(tag))))

    def _edge_ns(self, period: Period, is_first: bool) -> int | None:
        """Finds the first or last GPU point. It searches in growing steps from that end.

        For one query over the whole period, the server would read every sample.
        """
        start, end = period.start_ns, min(period.end_ns, time.time_ns() + 2 * DAY)
        length, longest = MINUTE, max(DAY, (end - start) // 400)
        while start < end:
            if is_first:
                part, start = Period(start, min(end, start + length)), start + length
            else:
                part, end = Period(max(start, end - length), end), end - length
            found = (view._edge_time_in(part, is_first) for view in batches(self))
            if times := [time_ns for time_ns in found if time_ns is not None]:
                return min(times) if is_first else max(times)
            length = min(4 * length, longest)
        return None

    def _evaluate(self, query: Callable[[str], str], when: Windows) -> list[Series]:
        """Evaluates a query for each window. `query` gets the range, such as `[60000ms]`."""
        # Prometheus 2 includes both ends of a window. VictoriaMetrics excludes the start.
        window = f"[{when.length if self._is_victoria else max(1, when.length - 1)}ms]"
        if when.number == 1:
            found = self._results("query", query=query(window), time=time_parameter(when.first_end))
            return [(each["metric"], [(when.start, float(each["value"][1]))]) for each in found]
        shift = SHIFT_MS if self._is_victoria else 0
        found = self._results(
            "query_range",
            query=query(f"{window} offset -{shift}ms" if shift else window),
            start=time_parameter(when.first_end - shift),
            end=time_parameter(when.last_end - shift),
            step=f"{when.length}ms",
        )
        back = when.length - 1 - shift
        return [
            (each["metric"], [(round(t * 1000) - back, float(v)) for t, v in each["values"]])
            for each in found
        ]

    def _within_limits(
        self, read: Callable[[Windows], list[Found]], when: Windows
    ) -> Iterator[Found]:
        """Yields what `read` returns. If that exceeds a server limit, it reads each half."""
        try:
            found = read(when)
        except LimitExceeded:
            if when.length * when.number < MIN_SPLIT_MS:
                raise
            for half in when.halves():
                yield from self._within_limits(read, half)
        else:
            yield from found

    def _results(self, path: str, **form: str) -> list[dict[str, Any]]:
        results: list[dict[str, Any]] = self._data(self._request("POST", path, form))["result"]
        return results

    def _list(self, path: str, selectors: Iterable[str], period: Period) -> list[str]:
        found = (
            self._within_limits(partial(self._list_in, path, selector), when)
            for selector in selectors
            for when in windows(period)
        )
        return sorted({printable(name) for names in found for name in names})

    def _list_in(self, path: str, selector: str, when: Windows) -> list[str]:
        form = {
            "match[]": selector,
            "start": time_parameter(when.start),
            "end": time_parameter(when.last_end),
        }
        # Prometheus accepts only GET here.
        reply = self._request("POST" if self._is_victoria else "GET", path, form)
        return list(self._data(reply))

    def _request(self, method: str, path: str, form: dict[str, str]) -> Reply:
        if self.is_overdue():
            raise Failure(f"{self.place} takes too long. {ASK_FOR_LESS}")
        # VictoriaMetrics's cache would hide a backlog that was sent late.
        form = form | {"nocache": "1", "deny_partial_response": "1"} if self._is_victoria else form
        with self._servers.borrow() as server:
            if method == "GET":
                reply = server.request(method, f"/api/v1/{path}", form)
            else:
                reply = server.request(method, f"/api/v1/{path}", form=form)
        if reply.status != 200:
            raise _query_failure(server, reply)
        return reply

    def _data(self, reply: Reply) -> Any:
        answer, url = reply.json(), self._servers.endpoint.url
        if answer.get("isPartial") or answer.get("warnings"):
            raise Failure(f"The answer of {url} is partial. Check that every storage node is up.")
        if answer.get("status") != "success":
            raise Failure(f"The answer of {url} was cut short. {ASK_FOR_LESS}")
        return answer.get("data") or []


def _query_failure(server: Server, reply: Reply) -> Failure:
    url = server.endpoint.url
    if limit := max(_LIMIT_IN_REPLY.findall(reply.body), key=len, default=None):
        if b"number of matching timeseries" in reply.body:  # this reply does not name its flag
            limit = b"-search.maxUniqueTimeseries"
        return LimitExceeded(
            f"The question is over a limit of {url} ({limit.decode()})."
            " Raise that, or ask for one --hostname."
        )
    if admin.is_vmauth_refusal(reply):
        remedy = "This login may only write. Give one that may read."
        remedy += f" {server.endpoint.login_origin}"
        return Failure(server.refusal(reply, remedy), ReadFault.NO_PERMISSION)
    remedies = {503: "Check that every storage node is up."}
    remedy = remedies.get(reply.status, "Check the URL and the server.")
    return Failure(server.read_refusal(reply, remedy), reply.status)


def typed(measurement: str, field: str, value: float | str, function: str = "") -> Any:
    """Converts a value to the type of the field, or of this function of the field."""
    kind = {"sum": float, "count": int}.get(function, CATALOGUE[measurement][field].type)
    return round(float(value)) if kind is int else kind(value)


def _all_time() -> Period:
    return Period(0, time.time_ns() + 2 * DAY)
