"""Adds each GPU's state to a full sample."""

from collections import defaultdict

from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.gpus import gpu_id
from gpumon.model.points import Point
from gpumon.model.states import state_of
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth


def with_states(tick: Tick, points: list[Point]) -> list[Point]:
    """The ledger and the judge come first."""
    if tick.depth is not Depth.FULL:
        return points
    holders = defaultdict(list)
    for point in points:
        if point.measurement == PROCESS:
            holders[gpu_id(point.tags)].append(point)

    def with_state(gpu: Point) -> Point:
        state = state_of(gpu.fields, holders[gpu_id(gpu.tags)])
        return gpu._replace(fields=gpu.fields | {"gpu_state": int(state)})

    return [with_state(point) if point.measurement == GPU else point for point in points]
