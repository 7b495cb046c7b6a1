"""How fit a GPU is, and whether it can be had. Every view shows these two and no other."""

from collections.abc import Sequence
from enum import IntEnum

from gpumon.model.points import Fields, Point
from gpumon.model.released_texts import health_codes_in

WORK_FIELDS = ("utilization_percent", "encoder_utilization_percent", "decoder_utilization_percent")
IDLE_PERCENT = 1.0
FREE_MEMORY_SHARE = 0.1  # with more in use, it has a holder that the driver does not list


class Health(IntEnum):
    """The values of the field `health`."""

    HEALTHY = 0
    DEGRADED = 1  # it works, but slower or at some risk
    FAULTY = 2  # it should get no work


class GpuState(IntEnum):
    """The values of the field `gpu_state`."""

    FREE = 0
    BUSY = 1
    IDLE = 2
    MIG = 3
    UNKNOWN = 4
    FAULTY = 5
    DOWN = 6
    CLAIMED = 7  # `gpumon run --free` has reserved it, and its command has not yet opened it


def word(value: Health | GpuState) -> str:
    return value.name.lower()


def health_of(fields: Fields, name: str = "health") -> Health | None:
    return Health(fields[name]) if fields.get(name) in list(Health) else None


def health_codes(gpu: Fields) -> list[str]:
    """Returns the codes of a GPU's problems: `xid N`, `down`, or the name of a health rule."""
    if "health_codes" in gpu:
        return str(gpu["health_codes"]).split(",")
    return health_codes_in(gpu.get("health_reason", "")) if gpu.get("health") else []


def work_percent(fields: Fields) -> float | None:
    """Of the busiest engine of a GPU or a process: a video job may run no kernel at all."""
    if "utilization_percent" not in fields and not any(map(fields.get, WORK_FIELDS)):
        return None
    return float(max(fields.get(name, 0) for name in WORK_FIELDS))


def state_of(gpu: Fields, holders: Sequence[Point]) -> GpuState:
    """What the daemon stored; where it stored none, what it would have."""
    if not gpu["up"]:
        return GpuState.DOWN
    if gpu.get("gpu_state") in list(GpuState):
        return GpuState(gpu["gpu_state"])
    if holders:
        is_idle = all("idle_since_seconds" in holder.fields for holder in holders)
        return GpuState.IDLE if is_idle else GpuState.BUSY
    if gpu.get("processes"):
        return GpuState.BUSY
    if gpu.get("health") == Health.FAULTY:
        return GpuState.FAULTY
    if "processes" not in gpu or "health" not in gpu:
        return GpuState.UNKNOWN
    if gpu.get("mig_enabled"):
        return GpuState.MIG
    used, total = gpu.get("memory_used_bytes", 0), gpu.get("memory_total_bytes", 0)
    used -= gpu.get("infrastructure_memory_bytes", 0)
    return GpuState.UNKNOWN if used > FREE_MEMORY_SHARE * total else GpuState.FREE


def instance_state(instance: Fields, gpu: Fields) -> GpuState:
    """A MIG instance has no utilization of its own, and shares its board's health."""
    verdict = {name: gpu[name] for name in ("up", "health") if name in gpu}
    return state_of(instance | verdict, [])
