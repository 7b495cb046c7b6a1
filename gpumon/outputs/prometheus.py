"""Serves the current values to Prometheus, under the names that VictoriaMetrics gives points."""

import re
import time
from collections.abc import Iterator
from typing import Any

from gpumon.model.catalogue import CATALOGUE
from gpumon.model.errors import UsageError
from gpumon.model.metric import LEDGER
from gpumon.model.points import Labels, Point
from gpumon.outputs.http_server import HttpServer
from gpumon.outputs.latest import Latest
from gpumon.sampling.sampler import Output, Tick
from gpumon.sampling.schedule import max_gap

# A scrape sees only some of the ledger's intervals, so their sum would be wrong.
_SERVED = {
    measurement: {
        name
        for name, row in rows.items()
        if row.type is not str and (row.written != LEDGER or name.endswith("_since_seconds"))
    }
    for measurement, rows in CATALOGUE.items()
}


class Exporter(Output):
    """Scrapes are answered on threads of their own, from the newest sample."""

    def __init__(self, listener: tuple[str, int], labels: Labels, interval: float) -> None:
        try:
            from prometheus_client import CollectorRegistry, make_wsgi_app
        except ImportError:
            raise UsageError(
                "--prometheus needs prometheus-client. In gpumon's folder, run"
                ' pip install ".[prometheus]".'
            ) from None
        self._labels = labels
        self._common = _common_labels(labels)
        self._max_age = max_gap(interval)
        self._latest = Latest()
        registry = CollectorRegistry()
        registry.register(self)
        self._server = HttpServer(make_wsgi_app(registry), listener, "--prometheus", threads=2)

    def write(self, tick: Tick, points: list[Point]) -> None:
        self._latest.write(tick, points)

    def collect(self) -> Iterator[Any]:
        """Called by prometheus-client. If sampling has stopped, there is nothing to serve."""
        from prometheus_client import Metric

        tick, points, _ = self._latest.snapshot
        if tick is None or time.monotonic() - tick.monotonic > self._max_age:
            return
        families: dict[str, Metric] = {}
        for measurement, tags, fields, _ in points:
            prefix = legal_name(self._labels.name(measurement))
            labels = self._common | dict(tags)
            for field in fields.keys() & _SERVED[measurement]:
                if (name := f"{prefix}_{field}") not in families:
                    # Gauges all: a counter's name would gain _total.
                    families[name] = Metric(name, CATALOGUE[measurement][field].help, "gauge")
                families[name].add_sample(name, labels, fields[field])
        yield from (families[name] for name in sorted(families))

    def close(self) -> None:
        self._server.close()


def legal_name(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]|^(?=\d)", "_", name)


def _common_labels(labels: Labels) -> dict[str, str]:
    common = {}
    for key, value in labels.tags:
        if (name := legal_name(key)) in common or name.startswith("__"):
            raise UsageError(
                f"--prometheus: the tag {key!r} would become the label {name}, which is taken."
                " Rename it, with letters, digits and _ alone."
            )
        common[name] = value
    return common
