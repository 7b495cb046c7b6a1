"""Serves the current values to Prometheus, under the names that VictoriaMetrics gives points."""

import gzip
import time
from collections.abc import Callable, Iterator
from typing import Any

from gpumon.model.catalogue import CATALOGUE, GPU
from gpumon.model.errors import UsageError
from gpumon.model.exposition import INFO, INFO_FIELDS, SINCE, TOTALS, legal_name
from gpumon.model.metric import COUNTER
from gpumon.model.periods import SECOND
from gpumon.model.points import Labels, Point
from gpumon.outputs.http_server import HttpServer
from gpumon.outputs.latest import Latest
from gpumon.outputs.prometheus.dcgm import dcgm_samples
from gpumon.outputs.prometheus.families import CONTENT_TYPE, Sample, as_text
from gpumon.outputs.prometheus.totals import RunningTotals
from gpumon.sampling.sampler import Output, Tick
from gpumon.sampling.schedule import max_gap


class Exporter(Output):
    """Answers scrapes from the newest sample, on the HTTP server's threads."""

    def __init__(
        self, listener: tuple[str, int], labels: Labels, interval: float, dcgm_names: bool = False
    ) -> None:
        self._labels, self._dcgm_names = labels, dcgm_names
        self._common_labels = _tags_as_labels(labels)
        self._max_age = max_gap(interval)
        self._latest, self._totals = Latest(), RunningTotals()
        self._server = HttpServer(self._serve_page, listener, "--prometheus", threads=2)

    def write(self, tick: Tick, points: list[Point]) -> None:
        self._latest.write(tick, points)

    def write_stored(self, tick: Tick, points: list[Point]) -> None:
        self._totals.add(tick.time_ns, points)

    def close(self) -> None:
        self._server.close()

    def _serve_page(
        self, request: dict[str, Any], start_response: Callable[..., Any]
    ) -> list[bytes]:
        page, headers = as_text(self._samples()).encode(), [("Content-Type", CONTENT_TYPE)]
        if "gzip" in request.get("HTTP_ACCEPT_ENCODING", ""):
            page, headers = gzip.compress(page, 1), [*headers, ("Content-Encoding", "gzip")]
        start_response("200 OK", headers)
        return [page]

    def _samples(self) -> Iterator[Sample]:
        """Yields the current values. It yields nothing if sampling has stopped."""
        tick, points, _ = self._latest.snapshot
        if tick is None or time.monotonic() - tick.monotonic > self._max_age:
            return
        for point in points:
            yield from self._readings(point)
        yield from self._counters()
        if self._dcgm_names:
            yield from dcgm_samples(points, self._totals.last_xids, self._labels.host)

    def _readings(self, point: Point) -> Iterator[Sample]:
        measurement, tags, fields, _ = point
        labels = self._common_labels | dict(tags)
        for field, value in fields.items():
            row = CATALOGUE[measurement][field]
            if row.type is not str and field not in TOTALS[measurement]:
                name = self._name(measurement, field)
                yield Sample(
                    name, "counter" if row.kind is COUNTER else "gauge", row.help, labels, value
                )
        if texts := {name: fields[name] for name in INFO_FIELDS[measurement] if name in fields}:
            text = "Always 1. The text fields are its labels"
            yield Sample(self._name(measurement, INFO), "gauge", text, texts | labels, 1)

    def _counters(self) -> Iterator[Sample]:
        for (measurement, tags), total in self._totals.booked.items():
            labels = self._common_labels | dict(tags) | {SINCE: str(total.since_ns // SECOND)}
            for field, value in total.amounts.items():
                name = self._name(measurement, TOTALS[measurement][field])
                yield Sample(name, "counter", f"The sum of {field}", labels, value)
        for (tags, code), count in self._totals.xids.items():
            labels = self._common_labels | dict(tags) | {"code": str(code)}
            yield Sample(self._name(GPU, "xids_total"), "counter", "Xids by code", labels, count)

    def _name(self, measurement: str, field: str) -> str:
        return f"{legal_name(self._labels.name(measurement))}_{field}"


def _tags_as_labels(labels: Labels) -> dict[str, str]:
    common = {}
    for key, value in labels.tags:
        if (name := legal_name(key)) in common or name.startswith("__"):
            raise UsageError(
                f"--prometheus: the tag {key!r} would become the label {name}, which is taken."
                " Rename it, with letters, digits and _ alone."
            )
        common[name] = value
    return common
