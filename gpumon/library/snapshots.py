"""The current readings, with nvitop's names and units."""

import math
import time
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from gpumon.library.feed import Feed
from gpumon.model.formats import GIB, MIB
from gpumon.model.periods import HOUR_SECONDS
from gpumon.model.points import Fields, Point

FRESH_SECONDS = 0.02  # several readings within this time share one sample
# For each of nvitop's names: gpumon's field, and the factor that gives nvitop's unit.
_NUMBERS = {
    "gpu_utilization": ("utilization_percent", 1),
    "memory_utilization": ("memory_utilization_percent", 1),
    "encoder_utilization": ("encoder_utilization_percent", 1),
    "decoder_utilization": ("decoder_utilization_percent", 1),
    "memory_used": ("memory_used_bytes", 1),
    "memory_free": ("memory_free_bytes", 1),
    "memory_total": ("memory_total_bytes", 1),
    "temperature": ("temperature_celsius", 1),
    "fan_speed": ("fan_percent", 1),
    "power_usage": ("power_watts", 1000),
    "power_limit": ("power_limit_configured_watts", 1000),
    "sm_clock": ("sm_clock_mhz", 1),
    "memory_clock": ("memory_clock_mhz", 1),
}
_SIZES = ("memory_used", "memory_free", "memory_total")
READINGS = (*_NUMBERS, "memory_percent", *(f"{name}_human" for name in _SIZES))


class Snapshots(NamedTuple):
    devices: list["NamedValues"]
    gpu_processes: list["NamedValues"]


class NamedValues(SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        raise_unsupported("A snapshot", name)


def raise_unsupported(owner: str, name: str) -> NoReturn:
    raise AttributeError(
        f"{owner} has no {name!r}. gpumon has only some of nvitop's names: see docs/library.md."
    )


class _CurrentReadings:
    """Samples on request. It keeps the driver's session open, so the GPUs need not wake again."""

    def __init__(self) -> None:
        self._session = Feed(HOUR_SECONDS, lambda _: {})
        self._newest: tuple[float, Sequence[Point]] = (-math.inf, ())

    def points(self) -> Sequence[Point]:
        if time.monotonic() - self._newest[0] > FRESH_SECONDS:
            self._session.start()
            feed = Feed(HOUR_SECONDS, lambda _: {})  # a new feed gets a sample at once
            points = feed.newest().points
            feed.release()
            self._newest = (time.monotonic(), points)
        return self._newest[1]


current_points = _CurrentReadings().points


def device_readings(fields: Fields) -> dict[str, Any]:
    readings: dict[str, Any] = {
        name: round(fields[field] * scale) if field in fields else math.nan
        for name, (field, scale) in _NUMBERS.items()
    }
    readings["memory_percent"] = round(100 * readings["memory_used"] / readings["memory_total"], 1)
    return readings | {f"{name}_human": _nvitop_size(readings[name]) for name in _SIZES}


def process_snapshot(process: Point, device: object) -> NamedValues:
    def number(field: str) -> float:
        return process.fields.get(field, math.nan)  # type: ignore[no-any-return]

    return NamedValues(
        device=device,
        pid=process.fields["pid"],
        username=process.tag("user"),
        command=process.tag("command"),
        gpu_memory=number("memory_used_bytes"),
        gpu_memory_human=_nvitop_size(number("memory_used_bytes")),
        gpu_sm_utilization=number("utilization_percent"),
        gpu_memory_utilization=number("memory_utilization_percent"),
        cpu_percent=number("cpu_percent"),
        host_memory=number("host_memory_bytes"),
    )


def _nvitop_size(count: float) -> str:
    """Formats a number of bytes as nvitop does for the sizes that GPUs have."""
    if math.isnan(count):
        return "N/A"
    return f"{round(count / MIB)}MiB" if count <= 20 * GIB else f"{count / GIB:.2f}GiB"
