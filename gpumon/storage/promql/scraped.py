"""Reads a Prometheus or VictoriaMetrics server that scrapes the daemons' /metrics."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from gpumon.model.catalogue import AGENT, CATALOGUE, EVENT, GPU, TAGS
from gpumon.model.exposition import INFO, INFO_FIELDS, SINCE, TOTALS, legal_name
from gpumon.model.periods import DAY, MINUTE, SECOND, Period
from gpumon.model.points import Fields, Point, Tags, printable
from gpumon.storage.influx.server import ServerPool
from gpumon.storage.promql.language import (
    MILLISECOND,
    Windows,
    nanoseconds,
    time_parameter,
    windows,
)
from gpumon.storage.promql.reader import PromqlReader, typed
from gpumon.storage.reader import CannotAnswer, Reduce

RECENT_NS = 3 * MINUTE  # `newest` reads every scrape of this time to learn their interval
LOOK_BACK_NS = DAY  # how far to look for a counter's value before a period
_NOT_TAGS = {"__name__", "instance", "job", SINCE}


class _CounterValue(NamedTuple):
    start_ms: int
    value: float
    labels: dict[str, str]


class ScrapedReader(PromqlReader):
    keeps_events = False

    def __init__(self, servers: ServerPool, series: str, is_victoria: bool) -> None:
        super().__init__(servers, legal_name(series), is_victoria)
        self.place = servers.endpoint.url
        self.remark = (
            "Scraped metrics have no events, so no fault or run is listed. Time in which nothing"
            " was scraped counts at the next scrape."
        )

    def _newest_in_batch(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        period = Period(period.start_ns, min(period.end_ns, time.time_ns()))
        recent = Period(max(period.start_ns, period.end_ns - RECENT_NS), period.end_ns)
        latest = {
            point.tags: point for point in self._last_seen(measurement, fields[0], period, by)
        }
        times = defaultdict(list)
        for (time_ns, tags), row in sorted(self._scrapes(measurement, fields, recent).items()):
            if fields[0] in row:
                times[tags].append(time_ns / SECOND)
                if measurement == AGENT and "polling_interval_seconds" in row:
                    # New data cannot arrive more often than the host is scraped.
                    steps = (later - earlier for earlier, later in pairwise(times[tags]))
                    own = row["polling_interval_seconds"]
                    row["polling_interval_seconds"] = max(own, min(steps, default=60.0))
                group = self._tags(dict(tags), by)
                latest[group] = Point(measurement, group, row, time_ns)
        return list(latest.values())

    def points(self, measurement: str, tags: Sequence[str], period: Period) -> Iterator[Point]:
        raise CannotAnswer(
            "Scraped metrics have no jobs, events or raw points. gpumon report --by job works on"
            " them; for the rest, let the daemons also write to InfluxDB or VictoriaMetrics."
        )

    def _source_matcher(self) -> str:
        return 'db=""'

    def _label(self, tag: str) -> str:
        return legal_name(tag)

    def _is_tag(self, label: str) -> bool:
        return label not in _NOT_TAGS

    def _scrapes(
        self, measurement: str, fields: Sequence[str], period: Period
    ) -> dict[tuple[int, Tags], Fields]:
        """Returns the fields of every scrape in the period, by time and labels."""
        metrics, texts = CATALOGUE[measurement], INFO_FIELDS[measurement]
        numbers = {self._metric(measurement, f): f for f in fields if metrics[f].type is not str}
        selector = self._selector(measurement, [*numbers.values(), INFO])
        rows: defaultdict[tuple[int, Tags], Fields] = defaultdict(dict)
        for when in windows(period) if selector else ():
            query = f"{selector}[{when.length}ms]"
            for series in self._results("query", query=query, time=time_parameter(when.last_end)):
                labels = series["metric"]
                field = numbers.get(labels.pop("__name__"))
                text_fields = {
                    name: printable(labels.pop(name))
                    for name in texts
                    if not field and name in labels
                }
                text_fields = {name: text for name, text in text_fields.items() if name in fields}
                for seconds, value in series["values"]:
                    row = rows[nanoseconds(seconds), tuple(sorted(labels.items()))]
                    row |= {field: typed(measurement, field, value)} if field else text_fields
        return rows

    def _last_seen(
        self, measurement: str, field: str, period: Period, by: Sequence[str]
    ) -> Iterator[Point]:
        """Yields each group's last value of one field before RECENT_NS, with a rough time."""
        earlier = Period(period.start_ns, period.end_ns - RECENT_NS)
        is_number = CATALOGUE[measurement][field].type is not str
        if not (
            is_number and earlier.seconds > 0 and (selector := self._selector(measurement, [field]))
        ):
            return
        for when in windows(earlier):
            values = self._evaluate(lambda window: f"last_over_time({selector}{window})", when)
            last = {self._tags(labels, by): value for labels, ((_, value),) in values}
            for labels, time_ns in sorted(self._times("max", selector, when), key=lambda t: t[1]):
                if (group := self._tags(labels, by)) in last:
                    fields = {field: typed(measurement, field, last[group])}
                    yield Point(measurement, group, fields, time_ns)

    def _times(
        self, function: str, selector: str, when: Windows
    ) -> list[tuple[dict[str, str], int]]:
        """Returns the time of each series's first (`min`) or last (`max`) sample."""
        step_ms = min(max(1000, when.length // 60), 300_000)  # PromQL looks back 5 minutes
        query = f"{function}_over_time(timestamp({selector})[{when.length}ms:{step_ms}ms])"
        found = self._results("query", query=query, time=time_parameter(when.last_end))
        return [(each["metric"], nanoseconds(each["value"][1])) for each in found]

    def _edge_time_in(self, period: Period, is_first: bool) -> int | None:
        selector, when = self._selector(GPU, ["up"]), next(windows(period), None)
        if not (selector and when):
            return None
        if not self._evaluate(lambda window: f"count(count_over_time({selector}{window}))", when):
            return None
        times = [
            time_ns for _, time_ns in self._times("min" if is_first else "max", selector, when)
        ]
        edge_ns = min(times, default=0) if is_first else max(times, default=period.end_ns)
        return min(max(edge_ns, period.start_ns), period.end_ns - 1)

    def _parts_in_batch(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> Iterator[Point]:
        for name, (function, field) in wanted.items():
            if field not in TOTALS[measurement]:
                found = self._readings(measurement, Reduce(function, field), period, by, step_ns)
            elif function == "sum":
                found = self._counter_increases(measurement, field, period, step_ns)
            else:
                continue  # the exporter serves only running totals of this field
            for labels, start_ms, value in found:
                start_ns = start_ms * MILLISECOND
                time_ns = self._step_start_ns(start_ns, step_ns) if step_ns else period.start_ns
                fields = {name: typed(measurement, field, value, function)}
                yield Point(measurement, self._tags(labels, by), fields, time_ns)

    def _readings(
        self, measurement: str, wanted: Reduce, period: Period, by: Sequence[str], step_ns: int
    ) -> Iterator[tuple[dict[str, str], int, float]]:
        function, selector = wanted.function, self._selector(measurement, [wanted.field])
        groups = ",".join(map(self._label, by))
        total = f"{'sum' if function == 'count' else function} by ({groups})"
        read = partial(self._evaluate, lambda w: f"{total} ({function}_over_time({selector}{w}))")
        for when in windows(period, step_ns, self.step_origin_ns) if selector else ():
            for labels, values in self._within_limits(read, when):
                yield from ((labels, start_ms, value) for start_ms, value in values)

    def _counter_increases(
        self, measurement: str, field: str, period: Period, step_ns: int
    ) -> Iterator[tuple[dict[str, str], int, float]]:
        """Yields the exact increase of each counter in each step.

        PromQL's increase() extrapolates at both ends, and misses a counter's first value.
        """
        if not (selector := self._selector(measurement, [TOTALS[measurement][field]])):
            return

        def values(function: str, span: Period, step: int = 0) -> dict[Tags, list[_CounterValue]]:
            read = partial(
                self._evaluate, lambda window: f"{function}_over_time({selector}{window})"
            )
            found = defaultdict[Tags, list[_CounterValue]](list)
            for when in windows(span, step, self.step_origin_ns):
                for labels, own in self._within_limits(read, when):
                    found[_counter_key(measurement, labels)] += (
                        _CounterValue(*at, labels) for at in own
                    )
            return found

        before = values("max", Period(period.start_ns - LOOK_BACK_NS, period.start_ns))
        minimums = None
        for counter, totals in values("max", period, step_ns).items():
            if counter in before:
                last = max(total.value for total in before[counter])
            elif float(dict(counter).get(SINCE, 0)) * SECOND >= period.start_ns - RECENT_NS:
                last = 0.0
            else:  # the counter began before the scraping, or during a long outage
                minimums = minimums or values("min", period)
                last = min(total.value for total in minimums[counter])
            for start_ms, value, labels in sorted(totals, key=lambda total: total[:2]):
                yield labels, start_ms, max(0.0, value - last)
                last = max(last, value)

    def _page(
        self,
        measurement: str,
        tags: Sequence[str],
        period: Period,
        limit: int,
        is_newest_first: bool = False,
    ) -> list[Point]:
        return [] if measurement == EVENT else list(self.points(measurement, tags, period))


def _counter_key(measurement: str, labels: Mapping[str, str]) -> Tags:
    """Identifies a counter without the scraper's labels, so that two scrapes of it count once."""
    names = ("host", *TAGS[measurement], SINCE)
    return tuple((name, labels[name]) for name in names if name in labels)
