"""Reads the points that gpumon wrote to VictoriaMetrics. The server computes the aggregates."""

import contextlib
import copy
import heapq
import json
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, pairwise

from gpumon.model.catalogue import AGENT, CATALOGUE, EVENT, GPU
from gpumon.model.errors import Failure
from gpumon.model.periods import DAY, MINUTE, SECOND, Period
from gpumon.model.points import Fields, Point, Tags, printable
from gpumon.model.xids import with_rebuilt_message
from gpumon.storage.influx import texts
from gpumon.storage.influx.batches import batches
from gpumon.storage.influx.server import ServerPool
from gpumon.storage.promql import language
from gpumon.storage.promql.language import MILLISECOND, Windows, nanoseconds, windows
from gpumon.storage.promql.reader import LimitExceeded, PromqlReader, Series, typed
from gpumon.storage.reader import Reduce

# The series of one write become visible one by one, so newer points may be only partly there.
SETTLE_NS = 10 * SECOND
PAGE_SAMPLES = 200_000
MAX_NAMED_HOSTS = 50
# Queries for one number. The braces stand for a selector with its range.
_FIRST_TIME = "min(tfirst_over_time({}) keep_metric_names)"
_LAST_TIME = "max(tlast_over_time({}) keep_metric_names)"
_SAMPLE_COUNT = "sum(count_over_time({}) keep_metric_names)"

Rows = dict[tuple[int, Tags], Fields]  # by time and by all of a series's tags


class VictoriaReader(PromqlReader):
    def __init__(self, servers: ServerPool, series: str) -> None:
        super().__init__(servers, series, is_victoria=True)
        self._snapshot_ns: int | None = None

    @contextlib.contextmanager
    def snapshot(self) -> Iterator["VictoriaReader"]:
        view = copy.copy(self)
        view._snapshot_ns = self._now_ns()
        yield view

    def _newest_in_batch(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        latest = {
            self._tags(dict(tags), by): (time_ns, tags)
            for time_ns, tags in sorted(self._last_times(measurement, fields[0], period))
        }
        # All hosts sample at the same wall-clock times, so a fleet has few different times.
        hosts = defaultdict(set)
        for time_ns, tags in latest.values():
            hosts[time_ns].add(dict(tags).get("host", ""))
        rows: Rows = {}
        for time_ns, names in hosts.items():
            is_few = len(names) <= MAX_NAMED_HOSTS and all(names)
            for view in batches(self.where({"host": names}) if is_few else self):
                rows |= view._export(measurement, fields, Windows(time_ns // MILLISECOND, 1))
        return [
            Point(measurement, group, _only_fields(rows[row], fields), row[0])
            for group, row in sorted(latest.items())
            if fields[0] in rows.get(row, ())
        ]

    def extent(self, period: Period) -> Period | None:
        return super().extent(self._settled(period))

    def points(self, measurement: str, tags: Sequence[str], period: Period) -> Iterator[Point]:
        return self._scan(measurement, tags, period, is_newest_first=False)

    def rows(
        self, measurement: str, tags: Sequence[str], fields: Sequence[str], period: Period
    ) -> Iterator[Point]:
        for point in self._scan(measurement, tags, period, False, fields):
            if own := _only_fields(point.fields, fields):
                yield point._replace(fields=own)

    def _now_ns(self) -> int:
        return self._snapshot_ns or time.time_ns()

    def _source_matcher(self) -> str:
        database = language.one_of("db", [self._servers.endpoint.database])
        # The server caches a selector's series for 10 s, and would miss new series. So the
        # selector has a condition that is always true and changes every second.
        return f'{database},gpumon_asked!="{self._now_ns() // SECOND}"'

    def _is_tag(self, label: str) -> bool:
        return label not in ("__name__", "db") and not label.startswith(texts.LABEL)

    def _settled(self, period: Period) -> Period:
        """Returns the period without the last seconds, whose points may be incomplete."""
        end_ns = self._now_ns() - SETTLE_NS
        return Period(period.start_ns, max(period.start_ns, min(period.end_ns, end_ns)))

    def _edge_time_in(self, period: Period, is_first: bool) -> int | None:
        template = _FIRST_TIME if is_first else _LAST_TIME
        seconds = self._number(template, self._selector(GPU, ["up"]), next(windows(period), None))
        return None if seconds is None else nanoseconds(seconds)

    def _number(self, template: str, selector: str | None, when: Windows | None) -> float | None:
        if not (selector and when):
            return None
        found = self._evaluate(lambda window: template.format(selector + window), when)
        return found[0][1][0][1] if found else None

    def _last_times(
        self, measurement: str, field: str, period: Period
    ) -> Iterator[tuple[int, Tags]]:
        if CATALOGUE[measurement][field].type is str:
            selector = self._selector(measurement, [texts.FIELD], _text_matcher(f"{field}="))
        else:
            selector = self._selector(measurement, [field])
        read = partial(self._evaluate, lambda window: f"tlast_over_time({selector}{window})")
        spans = [*windows(self._settled(period))]
        future = period._replace(start_ns=max(period.start_ns, self._now_ns() + MINUTE))
        if measurement == AGENT and future.seconds > 0:  # this shows a clock that is ahead
            spans += windows(future)
        for when in spans if selector else ():
            for labels, ((_, seconds),) in self._within_limits(read, when):
                yield nanoseconds(seconds), self._all_tags(labels)

    def _all_tags(self, labels: Mapping[str, str]) -> Tags:
        return tuple(sorted(item for item in labels.items() if self._is_tag(item[0])))

    def _parts_in_batch(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> Iterator[Point]:
        groups = ",".join(["__name__", *map(language.label_name, by)])

        def read(function: str, fields: Collection[str], when: Windows) -> list[Series]:
            selector = self._selector(measurement, fields)
            total = f"{'sum' if function == 'count' else function} by ({groups})"

            def query(window: str) -> str:
                return f"{total} ({function}_over_time({selector}{window}) keep_metric_names)"

            try:
                return self._evaluate(query, when) if selector else []
            except LimitExceeded:
                if len(fields) == 1:
                    raise
            field_by_field = (
                self._within_limits(partial(read, function, [f]), when) for f in fields
            )
            return [series for found in field_by_field for series in found]

        for function in {each.function for each in wanted.values()}:
            names = defaultdict(list)
            for name, each in wanted.items():
                if each.function == function:
                    names[self._metric(measurement, each.field)].append(name)
            fields = {wanted[own[0]].field for own in names.values()}
            for when in windows(self._settled(period), step_ns, self.step_origin_ns):
                for labels, values in self._within_limits(partial(read, function, fields), when):
                    own, tags = names[labels["__name__"]], self._tags(labels, by)
                    for start_ms, value in values:
                        start_ns = start_ms * MILLISECOND
                        time_ns = (
                            self._step_start_ns(start_ns, step_ns) if step_ns else period.start_ns
                        )
                        value = typed(measurement, wanted[own[0]].field, value, function)
                        yield Point(measurement, tags, dict.fromkeys(own, value), time_ns)

    def _page(
        self,
        measurement: str,
        tags: Sequence[str],
        period: Period,
        limit: int,
        is_newest_first: bool = False,
    ) -> list[Point]:
        return list(islice(self._scan(measurement, tags, period, is_newest_first), limit))

    def _scan(
        self,
        measurement: str,
        tags: Sequence[str],
        period: Period,
        is_newest_first: bool,
        fields: Sequence[str] = (),
    ) -> Iterator[Point]:
        query = (measurement, tags, fields or list(CATALOGUE[measurement]), is_newest_first)
        period = Period(period.start_ns, min(period.end_ns, time.time_ns() + 2 * DAY))
        period = period if measurement == EVENT else self._settled(period)
        scans = (
            view._scan_batch(*query, when)
            for narrowed in self._narrowed_to_texts(measurement, period)
            for view in batches(narrowed)
            for when in windows(period)
        )
        return heapq.merge(*scans, key=lambda point: point.time_ns, reverse=is_newest_first)

    def _narrowed_to_texts(self, measurement: str, period: Period) -> list["VictoriaReader"]:
        """Keeps the hosts that have the texts. The numbers' series cannot be filtered by text."""
        if not self.texts:
            return [self]
        selectors = filter(None, (view._text_selector(measurement) for view in batches(self)))
        hosts = self._list("label/host/values", selectors, period)
        return [self.where({"host": hosts})] if hosts else []

    def _needs_only_texts(self, measurement: str, fields: Sequence[str]) -> bool:
        """The series with an event's texts also has the event's numbers."""
        are_texts = all(CATALOGUE[measurement][name].type is str for name in fields)
        return are_texts or (measurement == EVENT and bool(self.texts))

    def _text_selector(self, measurement: str) -> str | None:
        conditions = (
            _text_matcher(*(f"{name}={text}\t" for text in wanted))
            for name, wanted in self.texts.items()
        )
        return self._selector(measurement, [texts.FIELD], *conditions)

    def _scan_batch(
        self,
        measurement: str,
        tags: Sequence[str],
        fields: Sequence[str],
        is_newest_first: bool,
        whole: Windows,
    ) -> Iterator[Point]:
        spans, counted = [whole], self._key_selector(measurement)
        if self.texts:
            matching = self._text_selector(measurement)
            spans = list(self._pages(matching, whole, PAGE_SAMPLES, is_newest_first))
            counted = matching if self._needs_only_texts(measurement, fields) else counted
        for span in spans:
            for when in self._pages(counted, span, PAGE_SAMPLES // len(fields), is_newest_first):
                rows = self._export(measurement, [*fields, *self.texts], when)
                points = [
                    _point(measurement, self._tags(dict(own), tags), row, time_ns)
                    for (time_ns, own), row in rows.items()
                    if all(row.get(name) in wanted for name, wanted in self.texts.items())
                ]
                yield from sorted(points, key=lambda p: p.time_ns, reverse=is_newest_first)

    def _pages(
        self, selector: str | None, when: Windows, max_samples: int, is_newest_first: bool
    ) -> Iterator[Windows]:
        """Yields time spans that each have samples, but at most about `max_samples`."""
        if when.length == 1:  # the server counts nothing in a single millisecond at midnight
            yield when
            return
        try:
            if not (count := self._number(_SAMPLE_COUNT, selector, when)):
                return
            first, last = (
                nanoseconds(self._number(template, selector, when) or 0) // MILLISECOND
                for template in (_FIRST_TIME, _LAST_TIME)
            )
            when = Windows(first, last + 1 - first)
        except LimitExceeded:
            count = 2 * max_samples
        if when.length == 1 or count <= max_samples:
            yield when
            return
        parts = min(100, round(count // max_samples) + 1)
        edges = [when.start + when.length * number // parts for number in range(parts + 1)]
        spans = [Windows(start, end - start) for start, end in pairwise(edges) if end > start]
        for span in reversed(spans) if is_newest_first else spans:
            yield from self._pages(selector, span, max_samples, is_newest_first)

    def _export(self, measurement: str, fields: Sequence[str], when: Windows) -> Rows:
        """Returns the raw samples of these fields, joined into rows."""
        metrics = CATALOGUE[measurement]
        numbers = {self._metric(measurement, f): f for f in fields if metrics[f].type is not str}
        names = [*numbers.values(), *([texts.FIELD] if len(numbers) < len(fields) else [])]
        span = {
            "start": language.time_parameter(when.start),
            "end": language.time_parameter(when.last_end),
        }
        selector = self._selector(measurement, names)
        if self._needs_only_texts(measurement, fields):
            selector = self._text_selector(measurement)
        form = {"match[]": selector or "", **span}
        rows: Rows = defaultdict(dict)
        for line in self._request("POST", "export", form).body.splitlines():
            try:
                series = json.loads(line)
                labels, samples = (
                    series["metric"],
                    zip(series["timestamps"], series["values"], strict=True),
                )
            except (ValueError, KeyError, TypeError):
                raise Failure(f"The answer of {self.place} was cut short. Try again.") from None
            tags, field = self._all_tags(labels), numbers.get(labels["__name__"])
            text_fields = {} if field else _text_fields(measurement, labels)
            for time_ms, value in samples:
                if value is not None and when.start <= time_ms <= when.last_end:
                    row = rows[time_ms * MILLISECOND, tags]
                    row |= text_fields
                    if field:
                        row.setdefault(field, typed(measurement, field, value))
        return rows


def _text_matcher(*beginnings: str) -> str:
    """Returns a matcher for series that have a packed NAME=TEXT pair with such a beginning."""
    escaped = (re.escape(f"\t{beginning}").replace("\\\t", "\t") for beginning in beginnings)
    pattern = "|".join(f".*{each}.*" for each in escaped)
    return f"{texts.LABEL}=~{language.quoted(pattern)}"


def _text_fields(measurement: str, labels: Mapping[str, str]) -> Fields:
    fields: Fields = {}
    for name, text in texts.unpack(labels).items():
        with contextlib.suppress(KeyError, ValueError):  # a field that this release lacks
            fields[name] = (
                int(text) if name == texts.TIME else typed(measurement, name, printable(text))
            )
    return fields


def _only_fields(row: Fields, fields: Sequence[str]) -> Fields:
    return {name: row[name] for name in fields if name in row}


def _point(measurement: str, tags: Tags, row: Fields, time_ns: int) -> Point:
    point = Point(measurement, tags, row, row.pop(texts.TIME, time_ns))
    return with_rebuilt_message(point) if measurement == EVENT and "message" not in row else point
