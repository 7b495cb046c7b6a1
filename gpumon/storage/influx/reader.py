"""Reads InfluxDB through InfluxQL. The server computes the aggregates."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any

from gpumon.model.catalogue import CATALOGUE, GPU, HOST, PROCESS, PROCESS_SUMS
from gpumon.model.errors import Failure
from gpumon.model.periods import DAY, MINUTE, Period
from gpumon.model.points import Labels, Point, printable
from gpumon.storage.influx.admin import quote_name
from gpumon.storage.influx.batches import batches, newest_of_each_group
from gpumon.storage.influx.client import Reply
from gpumon.storage.influx.job_filter import is_short, job_condition
from gpumon.storage.influx.replies import chunks_of, points_of
from gpumon.storage.influx.server import Server, ServerPool
from gpumon.storage.reader import ASK_FOR_LESS, Found, Reader, ReadFault, Reduce

PARALLEL_QUERIES = 3
MAX_BEGUN_READS = 4
MAX_WEEKS_APART = 8  # of a long period, so many weeks are read by a query each
_WEEK, _FIRST_MONDAY_NS = 7 * DAY, 4 * DAY  # by default, InfluxDB keeps each week in one shard
MIN_SPLIT_NS = 10 * MINUTE  # InfluxDB 3 Core keeps this much time in one file


class TooManyFiles(Failure):
    """The query's period has more files than InfluxDB 3 Core will read, whatever the filters."""


class MissingSelectorField(Failure):
    """InfluxDB 3 refuses `last(a), b` if `b` has been written and `a` never has."""


class InfluxReader(Reader):
    def __init__(self, servers: ServerPool, series: str, generation: str) -> None:
        super().__init__(series, repr(servers.endpoint))
        self._servers, self._endpoint, self._generation = servers, servers.endpoint, generation
        self._threads = ThreadPoolExecutor(PARALLEL_QUERIES)
        self._begun = ThreadPoolExecutor(MAX_BEGUN_READS)  # these wait for `_threads`
        self._job_condition: str | None = None

    def begin(self, read: Callable[[], Found]) -> Callable[[], Found]:
        return self._begun.submit(read).result

    def newest(
        self, measurement: str, fields: Sequence[str], period: Period, by: Sequence[str]
    ) -> list[Point]:
        # With only one selector function, InfluxDB takes the other fields from the same point.
        first, *others = map(quote_name, fields)
        columns = [f"last({first}) AS {first}", *others]
        found = self._select(measurement, columns, _types(measurement), period, _group_by(by), by)
        try:
            return newest_of_each_group(p for p in chain(*found) if fields[0] in p.fields)
        except MissingSelectorField:
            return []

    def rows(
        self, measurement: str, tags: Sequence[str], fields: Sequence[str], period: Period
    ) -> Iterator[Point]:
        """Sends its queries at once, like `parts`."""
        columns = [f"{quote_name(name)}::field" for name in fields]
        types, clause = _types(measurement), _group_by(tags)

        def select(piece: Period) -> Iterator[Point]:
            return chain(*self._select(measurement, columns, types, piece, clause, tags))

        pieces = [period] if self._is_of_one_host() else _weeks(period)
        return (p for p in chain.from_iterable(self._threads.map(select, pieces)) if p.fields)

    def parts(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int = 0,
    ) -> Iterator[Point]:
        """Sends its queries at once. So the reads that a caller begins together run in parallel."""
        self._refuse_unanswerable(measurement, wanted, period)
        return self._parts(measurement, wanted, period, by, step_ns)

    def extent(self, period: Period) -> Period | None:
        times = [
            point.time_ns
            for view in batches(self)
            for selector, is_newest_first in (("first", False), ("last", True))
            for point in islice(view._edges(selector, period, is_newest_first), 1)
        ]
        return Period(min(times), max(times) + 1) if times else None

    def series_names(self) -> list[str]:
        found = self._query("SHOW MEASUREMENTS", "measurements")
        names = {row[0] for series in found for row in series.get("values", [])}
        return sorted(name for name in names if Labels(name, ()).name(HOST) in names)

    def close(self) -> None:
        for threads in (self._begun, self._threads):
            threads.shutdown(wait=False, cancel_futures=True)
        self._servers.close()

    def tag_names(self, measurement: str) -> list[str]:
        name = self._name(measurement)
        found = self._query(f"SHOW TAG KEYS FROM {quote_name(name)}", name)
        return sorted({row[0] for series in found for row in series.get("values", [])})

    def tag_values(self, measurement: str, tag: str, period: Period) -> list[str]:
        name = self._name(measurement)
        statement = f"SHOW TAG VALUES FROM {quote_name(name)} WITH KEY = {quote_name(tag)}"
        found = chain.from_iterable(self._replies(statement, "", name, period))
        values = (row[1] for series in found for row in series.get("values", []))
        return sorted({printable(value) for value in values if value})  # InfluxDB 3 lists a null

    def _edges(self, selector: str, period: Period, is_newest_first: bool) -> Iterator[Point]:
        columns = [f'{selector}("up")']
        return chain.from_iterable(self._select(GPU, columns, {}, period, "", (), is_newest_first))

    def _parts(
        self,
        measurement: str,
        wanted: Mapping[str, Reduce],
        period: Period,
        by: Sequence[str],
        step_ns: int,
    ) -> Iterator[Point]:
        metrics = CATALOGUE[measurement]
        types = {
            name: {"sum": float, "count": int}.get(function, metrics[field].type)
            for name, (function, field) in wanted.items()
        }
        columns = [
            f"{function}({quote_name(field)}::field) AS {quote_name(name)}"
            for name, (function, field) in wanted.items()
        ]
        clause = _group_by(by, step_ns, self.step_origin_ns)
        is_narrowed = len(wanted) > 2 and self._may_narrow(measurement, period)

        def select(some_columns: list[str]) -> Iterator[Point]:
            # The replies are fetched on this thread, and decoded on the caller's.
            view = self._of_jobs_in(measurement, period) if is_narrowed else self
            return chain(*view._select(measurement, some_columns, types, period, clause, by))

        # The server uses one core for a query, so two queries with half the columns are faster.
        # That does not pay for one host, nor by job, because each reply would list every job again.
        count = 1 if is_narrowed or "job_id" in by or self._is_of_one_host() else 2
        column_groups = filter(None, (columns[n::count] for n in range(count)))
        points = chain.from_iterable(self._threads.map(select, column_groups))
        # Without a step, a single max() would have the time of its value.
        return points if step_ns else (each._replace(time_ns=period.start_ns) for each in points)

    def _page(
        self,
        measurement: str,
        tags: Sequence[str],
        period: Period,
        limit: int,
        is_newest_first: bool = False,
    ) -> list[Point]:
        columns = [quote_name(name) for name in dict.fromkeys((*CATALOGUE[measurement], *tags))]
        clause = f"ORDER BY time {'DESC' if is_newest_first else 'ASC'} LIMIT {limit:d}"
        query = (measurement, columns, _types(measurement), period, clause, tags, is_newest_first)
        points = (
            point
            for view in batches(self)
            for point in islice(chain.from_iterable(view._select(*query)), limit)
        )
        return sorted(points, key=lambda point: point.time_ns, reverse=is_newest_first)[:limit]

    def _may_narrow(self, measurement: str, period: Period) -> bool:
        has_job_series = measurement in (PROCESS, PROCESS_SUMS) and self._generation != "3"
        return has_job_series and is_short(period) and not self.needs_unbooked_jobs

    def _of_jobs_in(self, measurement: str, period: Period) -> "InfluxReader":
        name = self._name(measurement)
        statement = f'SELECT "held_seconds"::field FROM {quote_name(name)}'
        found = chain.from_iterable(
            self._replies(statement, 'GROUP BY "job_id" LIMIT 1', name, period)
        )
        view = copy.copy(self)
        view._job_condition = job_condition({each["tags"]["job_id"] for each in found})
        return view

    def _is_of_one_host(self) -> bool:
        return len(self.filters.get("host", ())) == 1

    def _name(self, measurement: str) -> str:
        return Labels(self.series, ()).name(measurement)

    def _where(self, period: Period) -> str:
        where = f"time >= {period.start_ns} AND time < {period.end_ns}"
        for tag, wanted in self.filters.items():
            choices = (f"{quote_name(tag)}::tag = {_quote_text(value)}" for value in wanted)
            where += f" AND ({' OR '.join(choices)})"
        for field, wanted in self.texts.items():
            choices = (f"{quote_name(field)}::field = {_quote_text(text)}" for text in wanted)
            where += f" AND ({' OR '.join(choices)})"
        return f"{where} AND ({self._job_condition})" if self._job_condition else where

    def _select(
        self,
        measurement: str,
        columns: list[str],
        types: Mapping[str, type],
        period: Period,
        clause: str,
        by: Sequence[str],
        is_newest_first: bool = False,
    ) -> Iterator[Iterator[Point]]:
        """Yields the points of each of `_replies`, as an iterator that decodes them lazily."""
        name = self._name(measurement)
        statement = f"SELECT {', '.join(columns)} FROM {quote_name(name)}"
        for found in self._replies(statement, clause, name, period, is_newest_first):
            yield chain.from_iterable(points_of(measurement, series, types, by) for series in found)

    def _replies(
        self, statement: str, clause: str, name: str, period: Period, is_newest_first: bool = False
    ) -> Iterator[Iterator[dict[str, Any]]]:
        """Runs the statement for each batch of the filters, and each piece of the period."""

        def ask(view: InfluxReader, piece: Period) -> Iterator[dict[str, Any]]:
            return view._query(f"{statement} WHERE {view._where(piece)} {clause}", name)

        for view in batches(self) if all(self.filters.values()) else ():
            yield from _in_pieces(partial(ask, view), period, is_newest_first)

    def _query(self, influxql: str, name: str) -> Iterator[dict[str, Any]]:
        """Asks for a chunked reply, because the server's max-row-limit silently cuts others off."""
        if self.is_overdue():
            raise Failure(f"{self.place} takes too long. {ASK_FOR_LESS}")
        parameters = {"db": self._endpoint.database, "epoch": "ns", "chunked": "true"}
        with self._servers.borrow() as server:
            reply = server.request("POST", "/query", parameters, form={"q": influxql})
        found = self._series_in(reply, server, name)
        return chain(list(islice(found, 1)), found)  # a refusal is raised here, and not later

    def _series_in(self, reply: Reply, server: Server, name: str) -> Iterator[dict[str, Any]]:
        url = self._endpoint.url
        # InfluxDB 3 sends an empty result as no chunk at all.
        result: dict[str, Any] = {"partial": reply.status != 200 or self._generation != "3"}
        bodies = chunks_of(reply.body) if reply.status == 200 else [reply.body]
        for chunk in (reply._replace(body=body) for body in bodies):
            result = chunk.result()
            if reply.status != 200 or not result or "error" in result:
                raise _query_failure(server, chunk)
            for series in result.get("series", []):
                if series.get("name") != name:
                    raise Failure(
                        f"{url} does not answer InfluxQL. For VictoriaMetrics, give the URL of a"
                        " single node, or one that ends in /select/0/prometheus."
                    )
                yield series
        if result.get("partial"):
            raise Failure(f"The answer of {url} was cut short. {ASK_FOR_LESS}")


def _weeks(period: Period) -> list[Period]:
    """Cuts a period at its last Mondays, so that one week is decoded while the next is read."""
    monday_ns = period.end_ns - 1 - (period.end_ns - 1 - _FIRST_MONDAY_NS) % _WEEK
    cuts = range(monday_ns, period.start_ns, -_WEEK)[:MAX_WEEKS_APART]
    return [Period(*ends) for ends in pairwise([period.start_ns, *cuts[::-1], period.end_ns])]


def _in_pieces(
    read: Callable[[Period], Found], period: Period, is_newest_first: bool
) -> Iterator[Found]:
    """Yields what `read` returns for the period, or for its halves if it has too many files."""
    try:
        found = read(period)
    except TooManyFiles:
        if period.end_ns - period.start_ns <= MIN_SPLIT_NS:
            raise
        middle_ns = sum(period) // 2
        halves = [Period(period.start_ns, middle_ns), Period(middle_ns, period.end_ns)]
        for half in reversed(halves) if is_newest_first else halves:
            yield from _in_pieces(read, half, is_newest_first)
    else:
        yield found


def _types(measurement: str) -> dict[str, type]:
    return {name: metric.type for name, metric in CATALOGUE[measurement].items()}


def _query_failure(server: Server, reply: Reply) -> Failure:
    answer = server.explain(reply)
    kind, remedy = Failure, "Check the URL's port and path."
    cause: object = reply.status
    if reply.status == 403 or "requires READ" in answer:
        cause = ReadFault.NO_PERMISSION
        remedy = "This login may only write, or not even that. Ask an admin for one that may read."
    elif "database not found" in answer:
        cause = ReadFault.NO_DATABASE
        remedy = f"Check --database; gpumon record creates it. {server.endpoint.database_origin}"
    elif b"query-file-limit" in reply.body:
        kind, remedy = TooManyFiles, "Raise the server's --query-file-limit."
    elif b"expected 1 selector expression" in reply.body:
        kind = MissingSelectorField
    elif "limit" in answer:
        remedy = ASK_FOR_LESS
    return kind(server.read_refusal(reply, remedy), cause)


def _group_by(tags: Sequence[str], step_ns: int = 0, origin_ns: int = 0) -> str:
    groups = [quote_name(tag) for tag in tags]
    if step_ns:
        steps = f"time({step_ns}ns, {origin_ns % step_ns}ns)"
        return f"GROUP BY {', '.join([*groups, steps])} fill(none)"
    return f"GROUP BY {', '.join(groups)}" if groups else ""


def _quote_text(text: str) -> str:
    return "'" + printable(text).replace("\\", "\\\\").replace("'", "\\'") + "'"
