"""Splits a reader's filters, so that no query's length grows with the hosts, GPUs or jobs."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import quote

from gpumon.model.points import Point
from gpumon.storage.reader import View

# VictoriaMetrics takes a query of 16 KiB, and nginx a URL of 8 KiB. The fields need room too.
MAX_FILTER_BYTES = 6000
MIN_VALUE_BYTES = 60  # InfluxQL has a nested condition for each value, so their number counts too


def batches(reader: View) -> Iterator[View]:
    """Yields views with short filters. Each of the reader's points is in exactly one of them."""
    sizes = {tag: _size(values) for tag, values in reader.filters.items() if len(values) > 1}
    if sum(sizes.values()) <= MAX_FILTER_BYTES:
        yield reader
        return
    tag = max(sizes, key=lambda tag: sizes[tag])
    values = sorted(reader.filters[tag])
    for half in (values[: len(values) // 2], values[len(values) // 2 :]):
        yield from batches(reader.where({tag: half}))


def newest_of_each_group(points: Iterable[Point]) -> list[Point]:
    """Merges what several queries found for `Reader.newest`."""
    newest = {point.tags: point for point in sorted(points, key=lambda point: point.time_ns)}
    return [newest[tags] for tags in sorted(newest)]


def _size(values: Collection[str]) -> int:
    """Returns the values' size in their longest form: a pattern, in a string, in a URL."""
    return sum(max(MIN_VALUE_BYTES, len(quote(json.dumps(re.escape(v))))) for v in values)
