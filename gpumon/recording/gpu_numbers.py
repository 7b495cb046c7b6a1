"""The stage that gives GPUs the machine's numbers. In a job or a container they start from 0."""

from gpumon.health.status_file import read_statuses
from gpumon.model.catalogue import EVENT, GPU
from gpumon.model.events import OUTAGE_KINDS, outage_message
from gpumon.model.points import Point, Tags
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sources.pci import driver_order, pci_address


class GpuNumberStage(Stage):
    def __init__(self) -> None:
        self._daemons_gpus = [gpu for each in read_statuses() if each.is_live for gpu in each.gpus]
        self._seen: set[Tags] = set()
        self._new_indices: dict[str | None, str] = {}  # by UUID

    def process(self, sample: Sample) -> Sample:
        if new := [p for p in sample.points if p.measurement == GPU and p.tags not in self._seen]:
            self._look_up(new)
        if not self._new_indices:
            return sample
        return sample._replace(points=[self._renumbered(point) for point in sample.points])

    def _look_up(self, gpus: list[Point]) -> None:
        order = driver_order()
        for gpu in (gpu for gpu in gpus if gpu.tag("uuid")):
            uuid, address = gpu.tag("uuid"), pci_address(gpu.fields.get("pci_bus_id", ""))
            indices = [_index(each) for each in self._daemons_gpus if each.tag("uuid") == uuid]
            if not indices and address in order:
                indices = [order.index(address)]
            # A daemon that has only some of the GPUs also counts from 0, so the highest is right.
            if (index := max(indices, default=0)) > _index(gpu):
                self._new_indices[uuid] = str(index)
        self._seen |= {gpu.tags for gpu in gpus}

    def _renumbered(self, point: Point) -> Point:
        if not (index := self._new_indices.get(point.tag("uuid"))):
            return point
        if point.measurement == EVENT and (kind := point.tag("kind") or "") in OUTAGE_KINDS:
            message = outage_message(kind, index, point.fields.get("problem_reason"))
            point = point.with_fields({"message": message})
        tags = tuple((key, index if key == "gpu" else value) for key, value in point.tags)
        return point._replace(tags=tags)


def _index(gpu: Point) -> int:
    return int(gpu.tag("gpu") or 0)
