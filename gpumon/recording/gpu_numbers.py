"""In a job or a container, the driver counts its own GPUs from 0. This gives the machine's."""

from gpumon.health.status_file import read_statuses
from gpumon.model.catalogue import GPU
from gpumon.model.points import Point, Tags
from gpumon.sources.pci import driver_order, pci_address


class GpuNumbers:
    def __init__(self, is_demo: bool = False) -> None:
        self._is_demo = is_demo
        self._asked: set[Tags] = set()
        self._changes: dict[str | None, str] = {}  # by UUID

    def apply(self, points: list[Point]) -> list[Point]:
        if self._is_demo:
            return points
        if new := [p for p in points if p.measurement == GPU and p.tags not in self._asked]:
            self._learn(new)
        return [self._renumbered(point) for point in points] if self._changes else points

    def _learn(self, gpus: list[Point]) -> None:
        self._asked |= {gpu.tags for gpu in gpus}
        # A daemon that was itself given only some GPUs counts from 0 too, so the highest is right.
        theirs = [gpu for bulletin in read_statuses() if bulletin.is_live for gpu in bulletin.gpus]
        order = driver_order()
        for gpu in (gpu for gpu in gpus if gpu.tag("uuid")):
            uuid, address = gpu.tag("uuid"), pci_address(gpu.fields.get("pci_bus_id", ""))
            indices = [int(each.tag("gpu") or 0) for each in theirs if each.tag("uuid") == uuid]
            if not indices and address in order:
                indices = [order.index(address)]
            if (index := max(indices, default=0)) > int(gpu.tag("gpu") or 0):
                self._changes[uuid] = str(index)

    def _renumbered(self, point: Point) -> Point:
        if not (new := self._changes.get(point.tag("uuid"))):
            return point
        fields = point.fields
        if "message" in fields:
            message = fields["message"].replace(f"GPU {point.tag('gpu')} ", f"GPU {new} ", 1)
            fields = fields | {"message": message}
        tags = tuple((key, new if key == "gpu" else value) for key, value in point.tags)
        return point._replace(tags=tags, fields=fields)
