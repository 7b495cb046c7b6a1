"""A GPU's health and state, and the rules for "idle" that all views share."""

from collections.abc import Sequence
from enum import IntEnum

from gpumon.model.formats import GIB, MIB
from gpumon.model.points import Fields, Point
from gpumon.model.released_texts import health_codes_in

WORK_FIELDS = ("utilization_percent", "encoder_utilization_percent", "decoder_utilization_percent")
IDLE_PERCENT = 1.0  # a holder is idle while its work is below this
# A longer span counts as idle if at least this share of it was idle.
IDLE_SHARE_PERCENT = 90
# Without a daemon, idle time counts from the start of `top`, so a shorter time would mislead.
MIN_SHOWN_IDLE_SECONDS = 10
# An empty GPU has less memory in use than either of these, besides that of its infrastructure.
EMPTY_MEMORY_SHARE, EMPTY_MEMORY_BYTES = 0.1, 2 * GIB
# It also works less than this. The driver measures a desktop's own work late and roughly.
EMPTY_WORK_PERCENT, EMPTY_DESKTOP_WORK_PERCENT = 20, 50
DESKTOP_BYTES = 32 * MIB  # a display server that draws nothing on the GPU has less
UNLISTED_MEMORY, UNLISTED_WORK = "unlisted_memory_bytes", "unlisted_utilization_percent"
INFRASTRUCTURE_FIELDS = ("infrastructure_memory_bytes", "infrastructure_utilization_percent")
SILENT_LISTED_HOURS = 48  # how far back the raw points are searched for hosts
DRAIN_FIELDS = ("drained_since_seconds", "drained_by", "drained_reason")


class Health(IntEnum):
    """The values of the field `health`."""

    HEALTHY = 0
    DEGRADED = 1  # the GPU works, but slower or at some risk
    FAULTY = 2  # the GPU should get no work


class GpuState(IntEnum):
    """The values of the field `gpu_state`."""

    FREE = 0
    BUSY = 1
    IDLE = 2
    MIG = 3
    UNKNOWN = 4
    FAULTY = 5
    DOWN = 6
    CLAIMED = 7  # `gpumon run` has claimed the GPU or waits for it, and no process holds it
    DRAINED = 8  # out of service on purpose, whether or not it is still held


def word(value: Health | GpuState) -> str:
    return value.name.lower()


def health_of(fields: Fields, name: str = "health") -> Health | None:
    return Health(fields[name]) if fields.get(name) in list(Health) else None


def health_codes(gpu: Fields) -> list[str]:
    """Returns the codes of a GPU's problems: `xid N`, `down`, or the name of a health rule."""
    if "health_codes" in gpu:
        return str(gpu["health_codes"]).split(",")
    return health_codes_in(gpu.get("health_reason", "")) if gpu.get("health") else []


def is_drained(gpu: Fields) -> bool:
    return bool(gpu.get("drained_since_seconds"))


def work_percent(fields: Fields) -> float | None:
    """Returns the use of the busiest engine of a GPU or a process, or None if it is unknown.

    Kernel utilization alone is not enough, because a video job may run no kernel at all.
    """
    busiest = 0
    for name in WORK_FIELDS:
        if (percent := fields.get(name)) and percent > busiest:
            busiest = percent
    return float(busiest) if busiest or "utilization_percent" in fields else None


def held_since(holders: Sequence[Point]) -> float | None:
    """Returns when the earliest of a GPU's holders took it, in seconds since 1970."""
    times = (holder.fields.get("held_since_seconds") for holder in holders)
    return min((time for time in times if time is not None), default=None)


def idle_since(holders: Sequence[Point]) -> float | None:
    """Returns since when all of a GPU's holders have been idle, in seconds since 1970.

    The result is None if there is no holder, or if any holder is not known to be idle.
    """
    if not all("idle_since_seconds" in holder.fields for holder in holders):
        return None
    return max((holder.fields["idle_since_seconds"] for holder in holders), default=None)


def shown_idle_seconds(holders: Sequence[Point], now_seconds: float) -> float | None:
    """Returns how long a GPU has been idle, or None if it is not idle or the time is too short."""
    since = idle_since(holders)
    if since is None or now_seconds - since < MIN_SHOWN_IDLE_SECONDS:
        return None
    return now_seconds - since


def unlisted_use(gpu: Fields) -> Fields:
    """Returns the memory and the work of a GPU with no holder, where they are too much for that."""
    use: Fields = {}
    own_memory, own_work = map(gpu.get, INFRASTRUCTURE_FIELDS)
    memory = gpu.get("memory_used_bytes", 0) - (own_memory or 0)
    if memory > min(EMPTY_MEMORY_BYTES, EMPTY_MEMORY_SHARE * gpu.get("memory_total_bytes", 0)):
        use[UNLISTED_MEMORY] = memory
    work = gpu.get("utilization_percent", 0) - (own_work or 0)
    if (own_memory or 0) < DESKTOP_BYTES:
        is_working = work >= EMPTY_WORK_PERCENT
    else:
        is_working = own_work is not None and work >= EMPTY_DESKTOP_WORK_PERCENT
    return use | {UNLISTED_WORK: float(work)} if is_working else use


def state_of(gpu: Fields, holders: Sequence[Point]) -> GpuState:
    """Decides a GPU's state from its readings, health and holders. It does not look at claims."""
    if not gpu["up"]:
        return GpuState.DOWN
    if is_drained(gpu):
        return GpuState.DRAINED
    if holders:
        return GpuState.BUSY if idle_since(holders) is None else GpuState.IDLE
    if gpu.get("processes"):
        return GpuState.BUSY
    if gpu.get("health") == Health.FAULTY:
        return GpuState.FAULTY
    if "processes" not in gpu or "health" not in gpu:
        return GpuState.UNKNOWN
    if gpu.get("mig_enabled"):
        return GpuState.MIG
    return GpuState.UNKNOWN if unlisted_use(gpu) else GpuState.FREE


def instance_state(instance: Fields, gpu: Fields) -> GpuState:
    """Decides a MIG instance's state. An instance is never idle, as it reports no utilization."""
    return state_of(with_gpu_health(instance, gpu), [])


def with_gpu_health(instance: Fields, gpu: Fields) -> Fields:
    """Returns a MIG instance's fields with those that it shares with its GPU."""
    shared = ("up", "health", "drained_since_seconds")
    return instance | {name: gpu[name] for name in shared if name in gpu}


def stored_or_derived_state(gpu: Fields, holders: Sequence[Point]) -> GpuState:
    """Returns the stored `gpu_state`, and derives a state only for a point that has none.

    No state is stored in data of release 0.1, or in data that only a run or the library recorded.
    """
    if "gpu_state" not in gpu or not gpu["up"]:
        return state_of(gpu, holders)
    # A state that a later release has added must not pass for free.
    return GpuState(gpu["gpu_state"]) if gpu["gpu_state"] in list(GpuState) else GpuState.UNKNOWN
