"""Reads the raw points of one measurement, for `gpumon export`."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from gpumon.model.catalogue import (
    EVENT,
    GPU_SUMS,
    GPU_TAGS,
    OWNER_TAGS,
    PROCESS_SUMS,
    SUMS,
    TAGS,
    USER_SUMS,
)
from gpumon.model.errors import Failure, UsageError, log
from gpumon.model.periods import Period
from gpumon.model.points import Point
from gpumon.queries.no_data import why_empty
from gpumon.queries.rollups import RollupPlan, has_only_rollups
from gpumon.queries.selection import Selection, billed_group, filtered_readers
from gpumon.storage.reader import Reader

_NEVER_ROLLED_UP = (EVENT, GPU_SUMS, PROCESS_SUMS, USER_SUMS, SUMS)
_NOT_RAW = "{} of this period is kept only as sums, which gpumon report reads."


class Export(NamedTuple):
    measurement: str
    tags: list[str]
    points: Iterator[Point]


def export(reader: Reader, measurement: str, period: Period, selection: Selection) -> Export:
    """Warns if the period's start has only roll-ups, and fails if the whole period has."""
    readers, own_tags = filtered_readers(reader, selection, period), TAGS[measurement]
    if unknown_tags := sorted(
        readers.holders.filters.keys() & {*GPU_TAGS, *OWNER_TAGS} - {*own_tags}
    ):
        tag = unknown_tags[0]
        alternative = "process" if tag in OWNER_TAGS else "gpu"
        raise UsageError(
            f"The {measurement} points have no tag {tag}. Leave that filter out, or give"
            f" --measurement {alternative}."
        )
    stored = reader.tag_names(measurement)
    # The tag `GPU` is a copy of `gpu`, which is stored for gpu_monitor's dashboards.
    tags = ["host", *(tag for tag in stored if tag not in ("host", "GPU", *own_tags)), *own_tags]
    points = readers.holders.points(measurement, tags, period)
    if (groups := readers.groups) is not None:
        points = (point for point in points if billed_group(dict(point.tags)) in groups)
    extent = readers.hosts.extent(period)
    lacks_raw_start = measurement not in _NEVER_ROLLED_UP and bool(
        (extent and reader.bucket_ns(extent.start_ns))
        or has_only_rollups(reader, period.start_ns)
        or RollupPlan(readers.hosts, period).lacks_raw_start(extent)
    )
    if not (first := next(points, None)):
        if lacks_raw_start:
            raise Failure(_NOT_RAW.format("All"))
        if not extent:
            raise Failure(why_empty(readers.holders, period))
    if lacks_raw_start:
        log.warning("%s", _NOT_RAW.format("The start"))
    return Export(measurement, tags, chain(filter(None, [first]), points))
