"""Reads InfluxDB through InfluxQL. The server does the sums."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

from gpumon.config.settings import Endpoint
from gpumon.model.catalogue import CATALOGUE, EVENT, GPU, HOST
from gpumon.model.errors import Failure
from gpumon.model.periods import Period
from gpumon.model.points import Fields, Labels, Point, Tags, printable
from gpumon.storage.influx.admin import quote_name
from gpumon.storage.influx.server import LOGIN_REMEDY, Server
from gpumon.storage.reader import EVENT_TAGS, Reader, Reduce

MAX_REPLY_BYTES = 256 * 2**20
PARALLEL_QUERIES = 4
_ASK_FOR_LESS = "Ask for a shorter period, or for one --hostname."


class InfluxReader(Reader):
    def __init__(self, endpoint: Endpoint, series: str, timeout: float) -> None:
        super().__init__(series, repr(endpoint))
        self._endpoint, self._timeout = endpoint, timeout
        self._threads = ThreadPoolExecutor(PARALLEL_QUERIES)
        # One for each request in flight, so that `close` can break them all off.
        self._servers: list[Server] = []
        self._free_servers: list[Server] = []

    def newest(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        # Beside a single selector, other fields come from the same point, with its time.
        first, *others = map(quote_name, fields)
        columns = [f"last({first}) AS {first}", *others]
        points = self._select(measurement, columns, _types(measurement), period, _group_by(by), by)
        return sorted(points, key=lambda point: point.tags)

    def extent(self, period: Period) -> Period | None:
        times = [
            point.time_ns
            for selector in ("first", "last")
            for point in self._select(GPU, [f'{selector}("up")'], {}, period, "", ())
        ]
        return Period(min(times), max(times) + 1) if times else None

    def series_names(self) -> list[str]:
        found = self._query("SHOW MEASUREMENTS", "measurements")
        names = {row[0] for series in found for row in series.get("values", [])}
        return sorted(name for name in names if Labels(name, ()).name(HOST) in names)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for server in list(self._servers):
            server.close()

    def _reduce(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> list[Point]:
        def ask(name: str) -> list[Point]:
            function, field = wanted[name]
            metric = CATALOGUE[measurement][field]
            column = f"{function}({quote_name(field)}::field) AS {quote_name(name)}"
            kind = metric.type if function in ("min", "max") else float
            return self._select(measurement, [column], {name: kind}, period, clause, by)

        clause = _group_by(by, step_ns)
        # A query for each field: within one, the server reads them in turn, on a single core.
        answers = self._threads.map(ask, wanted)
        merged: defaultdict[tuple[Tags, int], Fields] = defaultdict(dict)
        for point in chain.from_iterable(answers):
            # With no step, a lone max() comes with the time of its value.
            merged[point.tags, point.time_ns if step_ns else period.start_ns] |= point.fields
        return [
            Point(measurement, tags, fields, time_ns)
            for (tags, time_ns), fields in sorted(merged.items())
        ]

    def _newest_events(self, period: Period, limit: int) -> list[Point]:
        columns = [quote_name(name) for name in (*CATALOGUE[EVENT], *EVENT_TAGS)]
        clause = f"ORDER BY time DESC LIMIT {limit:d}"
        return self._select(EVENT, columns, _types(EVENT), period, clause, EVENT_TAGS)

    def _select(
        self,
        measurement: str,
        columns: list[str],
        types: Mapping[str, type],
        period: Period,
        clause: str,
        by: Sequence[str],
    ) -> list[Point]:
        name = Labels(self.series, ()).name(measurement)
        where = f"time >= {period.start_ns} AND time < {period.end_ns}"
        for tag, wanted in self.filters.items():
            if not wanted:
                return []
            choices = (f"{quote_name(tag)}::tag = {_quote_text(value)}" for value in wanted)
            where += f" AND ({' OR '.join(choices)})"
        query = f"SELECT {', '.join(columns)} FROM {quote_name(name)} WHERE {where} {clause}"
        points = []
        for series in self._query(query, name):
            for values in series.get("values", []):
                cells = series.get("tags", {}) | dict(zip(series["columns"], values, strict=True))
                # Other programs can write here too, so text is not taken on trust.
                row = {
                    key: printable(value) if isinstance(value, str) else value
                    for key, value in cells.items()
                    if value not in (None, "")
                }
                tags = tuple((key, row.pop(key)) for key in by if key in row)
                time_ns = int(row.pop("time"))
                # JSON has 5 for 5.0.
                row |= {
                    k: float(v) for k, v in row.items() if types.get(k) is float and type(v) is int
                }
                points.append(Point(measurement, tags, row, time_ns))
        return points

    def _query(self, influxql: str, name: str) -> Iterator[dict[str, Any]]:
        """Asks for chunks, a JSON line each: the server's max-row-limit cuts others off unseen."""
        url, database = self._endpoint[:2]
        parameters = {"db": database, "epoch": "ns", "chunked": "true", "q": influxql}
        with self._borrowed_server() as server:
            reply = server.request("POST", "/query", parameters)
        lines = reply.body.splitlines() if reply.status == 200 else [reply.body]
        result: dict[str, Any] = {"partial": True}
        for chunk in (reply._replace(body=line) for line in lines):
            result = chunk.result()
            if reply.status != 200 or not result or "error" in result:
                answer = server.explain(chunk)
                raise Failure(f"{url} answered {answer}. {_remedy(reply.status, answer)}")
            for series in result.get("series", []):
                if series.get("name") != name:
                    raise Failure(
                        f"{url} does not answer InfluxQL; it may be VictoriaMetrics. Read it"
                        " through Grafana's Prometheus data source, or name an InfluxDB."
                    )
                yield series
        if result.get("partial"):
            raise Failure(f"The answer of {url} was cut short. {_ASK_FOR_LESS}")

    @contextlib.contextmanager
    def _borrowed_server(self) -> Iterator[Server]:
        try:
            server = self._free_servers.pop()
        except IndexError:
            server = Server(self._endpoint, self._timeout, MAX_REPLY_BYTES)
            self._servers.append(server)
        try:
            yield server
        finally:
            self._free_servers.append(server)


def _types(measurement: str) -> dict[str, type]:
    return {name: metric.type for name, metric in CATALOGUE[measurement].items()}


def _remedy(status: int, answer: str) -> str:
    if status == 401:
        return LOGIN_REMEDY
    if status == 403:
        return "Ask an admin for the right to read."
    if "database not found" in answer:
        return "Check --database; gpumon record creates it."
    return _ASK_FOR_LESS if "limit" in answer else "Check the URL's port and path."


def _group_by(tags: Sequence[str], step_ns: int = 0) -> str:
    groups = [quote_name(tag) for tag in tags]
    if step_ns:
        return f"GROUP BY {', '.join([*groups, f'time({step_ns}ns)'])} fill(none)"
    return f"GROUP BY {', '.join(groups)}" if groups else ""


def _quote_text(text: str) -> str:
    return "'" + printable(text).replace("\\", "\\\\").replace("'", "\\'") + "'"
