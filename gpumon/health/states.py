"""Adds the state of each GPU and MIG instance to a full sample."""

from gpumon.model.catalogue import GPU, MIG, PROCESS
from gpumon.model.gpus import by_gpu, gpu_id
from gpumon.model.points import Point
from gpumon.model.states import instance_state, state_of
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth


def with_states(tick: Tick, points: list[Point]) -> list[Point]:
    """The ledger and the judge come first."""
    if tick.depth is not Depth.FULL:
        return points
    gpus, holders = by_gpu(points, GPU), by_gpu(points, PROCESS)

    def with_state(point: Point) -> Point:
        if point.measurement == GPU:
            state = state_of(point.fields, holders[gpu_id(point.tags)])
        else:
            state = instance_state(point.fields, gpus[gpu_id(point.tags)][0].fields)
        return point._replace(fields=point.fields | {"gpu_state": int(state)})

    return [with_state(point) if point.measurement in (GPU, MIG) else point for point in points]
