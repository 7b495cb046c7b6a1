"""Mean readings, with the attributes and keys of gpustat's GPUStatCollection."""

import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gpumon.accounting.energy import Energy, total_energy
from gpumon.library.window import WindowSummary
from gpumon.model.catalogue import GPU, PID
from gpumon.model.formats import MIB
from gpumon.model.gpus import GpuId, gpu_id, gpu_of
from gpumon.model.points import Point

# For each attribute: gpustat's key, gpumon's field, and the divisor that gives gpustat's unit.
READINGS = {
    "temperature": ("temperature.gpu", "temperature_celsius", 1),
    "fan_speed": ("fan.speed", "fan_percent", 1),
    "utilization": ("utilization.gpu", "utilization_percent", 1),
    "utilization_enc": ("utilization.enc", "encoder_utilization_percent", 1),
    "utilization_dec": ("utilization.dec", "decoder_utilization_percent", 1),
    "power_draw": ("power.draw", "power_watts", 1),
    "power_limit": ("enforced.power.limit", "power_limit_watts", 1),
    "memory_used": ("memory.used", "memory_used_bytes", MIB),
    "memory_total": ("memory.total", "memory_total_bytes", MIB),
}
_ENERGY_KEYS = ("joules", "estimated", "mismatch", "partial")


@dataclass(frozen=True)
class GpuAverage:
    index: int
    uuid: str | None
    name: str
    available: bool  # whether the GPU answered in the newest sample
    temperature: int | None
    fan_speed: int | None
    utilization: int | None
    utilization_enc: int | None
    utilization_dec: int | None
    power_draw: int | None
    power_limit: int | None
    memory_used: int | None
    memory_total: int | None
    processes: list[dict[str, Any]] | None
    energy: Energy

    @property
    def memory_free(self) -> int | None:
        if self.memory_total is None or self.memory_used is None:
            return None
        return self.memory_total - self.memory_used

    memory_available = memory_free

    def jsonify(self) -> dict[str, Any]:
        return {
            "index": self.index,
            "uuid": self.uuid,
            "name": self.name,
            **{key: getattr(self, attribute) for attribute, (key, _, _) in READINGS.items()},
            "processes": self.processes,
            "energy": {key: getattr(self.energy, key) for key in _ENERGY_KEYS},
        }

    def __getitem__(self, key: str) -> Any:
        return self.jsonify()[key]


class Averages(list[GpuAverage]):
    def __init__(self, summary: WindowSummary) -> None:
        gpus = [point for point in summary.newest.points if point.measurement == GPU]
        super().__init__(sorted((_average(p, summary) for p in gpus), key=lambda gpu: gpu.index))
        self.seconds, self.too_short = summary.seconds, summary.is_too_short
        self.energy = total_energy([gpu.energy for gpu in self])
        self.hostname = platform.node()
        self.query_time = datetime.now().astimezone()
        versions = (gpu.fields.get("driver_version") for gpu in gpus)
        self.driver_version = next(filter(None, versions), None)

    @property
    def gpus(self) -> list[GpuAverage]:
        return self

    def jsonify(self) -> dict[str, Any]:
        return {
            "hostname": self.hostname,
            "driver_version": self.driver_version,
            "query_time": self.query_time,
            "gpus": [gpu.jsonify() for gpu in self],
        }


def averaged_values(points: Sequence[Point]) -> Mapping[tuple[GpuId, str], float]:
    """Returns the readings to average, by GPU and attribute. An unknown reading is NaN."""
    return {
        (gpu_id(point.tags), attribute): point.fields.get(field, math.nan) / unit
        for point in points
        if point.measurement == GPU
        for attribute, (_, field, unit) in READINGS.items()
    }


def _average(point: Point, summary: WindowSummary) -> GpuAverage:
    gpu, newest = gpu_of(point.tags), summary.newest.points
    means = {name: summary.stats.get((gpu.id, name), [math.nan])[0] for name in READINGS}
    holdings = [p for p in newest if p.measurement == PID and gpu_id(p.tags) == gpu.id]
    return GpuAverage(
        index=gpu.index,
        uuid=gpu.uuid,
        name=gpu.model,
        available=bool(point.fields["up"]),
        processes=[*map(_process, holdings)] if holdings or "processes" in point.fields else None,
        energy=summary.energy.get(gpu.id, Energy()),
        **{name: None if math.isnan(mean) else round(mean) for name, mean in means.items()},
    )


def _process(holding: Point) -> dict[str, Any]:
    memory = holding.fields.get("memory_used_bytes")
    command = (holding.tag("command") or "unknown").split(maxsplit=1)
    return {
        "username": holding.tag("user"),
        "command": command[0],
        "full_command": command,
        "gpu_memory_usage": None if memory is None else memory // MIB,
        "cpu_percent": holding.fields.get("cpu_percent"),
        "cpu_memory_usage": holding.fields.get("host_memory_bytes"),
        "pid": holding.fields["pid"],
    }
