"""The raw points of one measurement."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from gpumon.model.catalogue import EVENT, GPU_TAGS, OWNER_TAGS, TAGS
from gpumon.model.errors import Failure, UsageError, log
from gpumon.model.periods import Period
from gpumon.model.points import Point
from gpumon.queries.report import why_empty
from gpumon.queries.rollups import RollupPlan, has_only_sums
from gpumon.queries.selection import Selection, views
from gpumon.storage.reader import Reader

_NOT_RAW = "{} of this period is kept only as sums, which gpumon report reads."


class Export(NamedTuple):
    measurement: str
    tags: list[str]
    points: Iterator[Point]


def export(reader: Reader, measurement: str, period: Period, selection: Selection) -> Export:
    chosen, ours = views(reader, selection, period), TAGS[measurement]
    if unfit := sorted(chosen.holders.filters.keys() & {*GPU_TAGS, *OWNER_TAGS} - {*ours}):
        fitting = "process" if unfit[0] in OWNER_TAGS else "gpu"
        raise UsageError(
            f"The {measurement} points have no tag {unfit[0]}. Leave that filter out, or give"
            f" --measurement {fitting}."
        )
    stored = reader.tag_names(measurement)
    tags = ["host", *(tag for tag in stored if tag not in ("host", "GPU", *ours)), *ours]
    points = chosen.holders.points(measurement, tags, period)
    extent = chosen.hosts.extent(period)
    is_cut = measurement != EVENT and "sums" not in measurement
    is_cut = is_cut and bool(
        (extent and reader.bucket_ns(extent.start_ns))
        or has_only_sums(reader, period.start_ns)
        or RollupPlan(chosen.hosts, period).lacks_raw_start(extent)
    )
    if not (first := next(points, None)):
        if is_cut:
            raise Failure(_NOT_RAW.format("All"))
        if not extent:
            raise Failure(why_empty(chosen.holders, period))
    if is_cut:
        log.warning("%s", _NOT_RAW.format("The start"))
    return Export(measurement, tags, chain(filter(None, [first]), points))
