"""Which GPU a point is about."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from gpumon.model.catalogue import GPU_TAGS
from gpumon.model.points import Point, Tags

UNKNOWN_MODEL = "unknown"


class GpuId(NamedTuple):
    """A GPU's identity. Its index is only a label: containers and reboots renumber GPUs."""

    host: str | None  # None means this machine: only a store adds the host
    uuid: str | None  # None if the GPU has never answered
    slot: int | None = None  # the index, only in place of a UUID


class Gpu(NamedTuple):
    """A GPU's tags, as values."""

    id: GpuId
    index: int  # type: ignore[assignment]
    model: str

    @property
    def uuid(self) -> str | None:
        return self.id.uuid

    def is_among(self, gpus: Iterable["Gpu"]) -> bool:
        """Compares GPUs of one machine. A GPU that has never answered is known by its index."""
        return any(
            self.id == gpu.id if self.uuid and gpu.uuid else self.index == gpu.index for gpu in gpus
        )


@lru_cache(maxsize=4096)
def gpu_id(tags: Tags) -> GpuId:
    named = dict(tags)
    if uuid := named.get("uuid"):
        return GpuId(named.get("host"), uuid)
    index = named.get("gpu", "")
    return GpuId(named.get("host"), None, int(index) if index.isdecimal() else None)


def gpu_of(tags: Tags) -> Gpu:
    named = dict(tags)
    return Gpu(gpu_id(tags), int(named["gpu"]), named.get("model", UNKNOWN_MODEL))


def by_gpu(points: Iterable[Point], measurement: str) -> defaultdict[GpuId, list[Point]]:
    groups = defaultdict(list)
    for point in points:
        if point.measurement == measurement:
            groups[gpu_id(point.tags)].append(point)
    return groups


def gpu_names(gpus: Iterable[Gpu]) -> str:
    by_host = defaultdict(list)
    for gpu in gpus:
        by_host[gpu.id.host].append(str(gpu.index))
    return "; ".join(
        f"{host or ''} {'GPUs' if len(indices) > 1 else 'GPU'} {', '.join(indices)}".lstrip()
        for host, indices in by_host.items()
    )


def gpu_tags(tags: Tags) -> Tags:
    return tuple(tag for tag in tags if tag[0] in GPU_TAGS)


def is_selected(tags: Tags, gpus: Collection[str]) -> bool:
    """Returns whether `gpus` (indices and UUIDs; empty means all) includes these tags' GPU."""
    if not gpus:
        return True
    named = dict(tags)
    return "gpu" not in named or named["gpu"] in gpus or named.get("uuid") in gpus
