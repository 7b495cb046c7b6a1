"""Reads the lines of a report's charts."""

from collections.abc import Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU
from gpumon.model.periods import HOUR, SECOND, Period
from gpumon.model.points import Point
from gpumon.queries import agents
from gpumon.queries.rollups import RollupPlan
from gpumon.storage.reader import Reader, Reduce

CHART_BUCKETS = 250
MAX_CHART_LINES = 16
CHARTED_FIELDS = ("utilization_percent", "memory_used_bytes", "power_watts", "temperature_celsius")


class ChartData(NamedTuple):
    extent: Period
    step_ns: int
    # Means of CHARTED_FIELDS by GPU. With too many GPUs they are by host, or of all together.
    means: list[Point]


def chart_data(
    plan: RollupPlan,
    reader: Reader,
    only_boards: Sequence[Point] | None,
    gpu_count: int,
    host_count: int,
) -> ChartData | None:
    if only_boards is not None:
        reader = reader.where({"uuid": [board.tag("uuid") or "" for board in only_boards]})
    raw = extent = reader.extent(plan.period)
    newest = agents.newest_agents(reader, plan.period)
    min_step = max((a.fields.get("polling_interval_seconds", 1) for a in newest), default=1)
    if host_count <= MAX_CHART_LINES:  # this query reads every agent point
        min_step = max(min_step, agents.longest_interval(reader, plan.period))
    if plan.rolled_up and plan.lacks_raw_start(raw):
        extent = Period(plan.rolled_up.start_ns, (raw or plan.rolled_up).end_ns)
        min_step = HOUR / SECOND
    if not extent:
        return None
    step_ns = agents.step_for(reader, extent, CHART_BUCKETS, min_step)
    by = (
        ["host", "gpu"]
        if gpu_count <= MAX_CHART_LINES
        else ["host"]
        if host_count <= MAX_CHART_LINES
        else []
    )
    wanted = {name: Reduce("mean", name) for name in CHARTED_FIELDS}
    return ChartData(extent, step_ns, plan.reduce(reader, GPU, wanted, by, step_ns))
