"""The stage that turns each GPU's state into amounts of time, which the hourly sums then keep."""

from collections.abc import Sequence

from gpumon.model.catalogue import GPU, MIG, PROCESS
from gpumon.model.demand_fields import LONG_IDLE_MINUTES
from gpumon.model.periods import MINUTE_SECONDS, SECOND
from gpumon.model.points import Fields, Point
from gpumon.model.states import GpuState, Health, idle_since
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.schedule import Depth

# A GPU that is now held was free in the part of the interval before its holder came.
_FREE_WHILE_UNHELD = (GpuState.FREE, GpuState.BUSY, GpuState.IDLE)


class DemandStage(Stage):
    """Adds DEMAND_FIELDS to each GPU that has a ledger entry. It needs StateStage before it."""

    def process(self, sample: Sample) -> Sample:
        if sample.tick.depth is not Depth.FULL:
            return sample
        points = [
            Point(GPU, p.tags, p.fields | _amounts(p, sample.points), p.time_ns)
            if p.measurement == GPU and "interval_seconds" in p.fields
            else p
            for p in sample.points
        ]
        return sample._replace(points=points)


def _amounts(gpu: Point, points: Sequence[Point]) -> Fields:
    """The state at the end of an interval counts for the whole interval."""
    fields = gpu.fields
    seconds, unheld = fields["interval_seconds"], fields.get("unheld_seconds")
    amounts: Fields = {"demand_known_seconds": seconds}
    state, is_split = fields["gpu_state"], fields.get("mig_enabled")
    could_be_free = not is_split and fields.get("health") != Health.FAULTY
    if unheld and not (could_be_free and state in _FREE_WHILE_UNHELD):
        amounts["demand_withheld_seconds"] = unheld
    if is_split:
        amounts["demand_mig_seconds"] = seconds
        states = [instance.fields["gpu_state"] for instance in _on(gpu, MIG, points)]
        if free_count := states.count(GpuState.FREE):
            amounts["demand_mig_free_seconds"] = free_count * seconds
    elif state == GpuState.IDLE and could_be_free:
        now = gpu.time_ns / SECOND
        since = idle_since(_on(gpu, PROCESS, points)) or now
        if (long_idle := now - since - LONG_IDLE_MINUTES * MINUTE_SECONDS) > 0:
            amounts["demand_idle_seconds"] = min(seconds, long_idle)
    return amounts


def _on(gpu: Point, measurement: str, points: Sequence[Point]) -> list[Point]:
    uuid = gpu.tag("uuid")
    return [p for p in points if p.measurement == measurement and p.tag("uuid") == uuid]
