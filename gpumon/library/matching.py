"""Finds the points of a board or a MIG device."""

from collections.abc import Iterable

from gpumon.model.catalogue import GPU, MIG, PID
from gpumon.model.points import Fields, Point
from gpumon.sources.nvidia.inventory import ListedGpu


def device_fields(gpu: ListedGpu, points: Iterable[Point]) -> Fields:
    """Returns the readings of a board or a MIG device, or an empty dict if it has no point."""
    kind, instance = (MIG, str(gpu.mig.instance)) if gpu.mig else (GPU, None)
    own = (point for point in points if point.measurement == kind and _is_on(gpu, point))
    return next((point.fields for point in own if point.tag("mig_instance") == instance), {})


def _is_on(gpu: ListedGpu, point: Point) -> bool:
    return point.tag("uuid") == gpu.uuid if gpu.uuid else point.tag("gpu") == str(gpu.index)


def processes_on(gpu: ListedGpu, points: Iterable[Point]) -> list[Point]:
    instance = gpu.mig.instance if gpu.mig else None
    own = (point for point in points if point.measurement == PID and _is_on(gpu, point))
    return [point for point in own if point.fields.get("mig_instance") == instance]
