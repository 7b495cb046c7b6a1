"""Maps gpumon's fields to the keys of nvitop's collector."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import chain

import psutil

from gpumon.accounting.energy import Energy, total_energy
from gpumon.library.devices import Device
from gpumon.library.matching import device_fields, processes_on
from gpumon.library.window import MeanMinMaxLast, WindowSummary
from gpumon.model.catalogue import GPU, HOST, PID
from gpumon.model.formats import GIB, MIB
from gpumon.model.gpus import Gpu, gpu_of
from gpumon.model.periods import MINUTE_SECONDS, SECOND
from gpumon.model.points import Fields, Point
from gpumon.sources.nvidia.inventory import ListedGpu

INIT_PID = 1
RUNNING_TIME = "running_time (min)"

# For each of nvitop's keys: gpumon's field, and the divisor that gives the key's unit.
HOST_METRICS = {
    "cpu_percent (%)": ("cpu_percent", 1),
    "memory_percent (%)": ("memory_percent", 1),
    "swap_percent (%)": ("swap_used_percent", 1),
    "memory_used (GiB)": ("memory_used_bytes", GIB),
    "load_average (%) (1 min)": ("load_1m", 1),
    "load_average (%) (5 min)": ("load_5m", 1),
    "load_average (%) (15 min)": ("load_15m", 1),
}
DEVICE_METRICS = {
    "memory_used (MiB)": ("memory_used_bytes", MIB),
    "memory_free (MiB)": ("memory_free_bytes", MIB),
    "memory_total (MiB)": ("memory_total_bytes", MIB),
    "memory_percent (%)": ("memory_percent", 1),
    "gpu_utilization (%)": ("utilization_percent", 1),
    "memory_utilization (%)": ("memory_utilization_percent", 1),
    "fan_speed (%)": ("fan_percent", 1),
    "temperature (C)": ("temperature_celsius", 1),
    "power_usage (W)": ("power_watts", 1),
    "power_limit (W)": ("power_limit_configured_watts", 1),
}
PROCESS_HOST_METRICS = {
    "cpu_percent (%)": ("cpu_percent", 1),
    "host_memory (MiB)": ("host_memory_bytes", MIB),
    "host_memory_percent (%)": ("host_memory_percent", 1),
    RUNNING_TIME: ("running_seconds", MINUTE_SECONDS),
}
PROCESS_DEVICE_METRICS = {
    "gpu_memory (MiB)": ("memory_used_bytes", MIB),
    "gpu_memory_percent (%)": ("memory_percent", 1),
    "gpu_memory_utilization (%)": ("memory_utilization_percent", 1),
    "gpu_sm_utilization (%)": ("utilization_percent", 1),
}


def energy_of(gpu: Gpu, summary: WindowSummary) -> Energy:
    """Returns a GPU's energy. A GPU that did not answer when it was listed is found by index."""
    if gpu.uuid:
        return summary.energy.get(gpu.id, Energy())
    boards = (gpu_of(p.tags) for p in summary.newest.points if p.measurement == GPU)
    same = (board for board in boards if board.is_among([gpu]))
    return next((summary.energy.get(board.id, Energy()) for board in same), Energy())


def energy_key(gpu: ListedGpu) -> str:
    """Returns the key for a device's energy. A MIG device can report only its board's energy."""
    return "board_energy (J)" if gpu.mig else "energy (J)"


class Keys:
    """Extracts one collector's values from points, and names the statistics that it returns."""

    def __init__(self, devices: Sequence[Device], root_pids: Collection[int]) -> None:
        watched = [each for device in devices for each in (device, *device.mig_devices())]
        self._gpus = {_label(device): device._gpu for device in watched}
        self._boards = {gpu.board for gpu in self._gpus.values()}
        self._energy_keys = {
            f"{_label(device)}/{energy_key(device._gpu)}": device._gpu.board for device in devices
        }
        self._roots = root_pids
        self._is_watched: dict[tuple[int, float | None], bool] = {}
        self._last_flat_stats: tuple[str, object, dict[str, float]] = ("", None, {})

    def values(self, points: Sequence[Point]) -> dict[str, float]:
        host = next((point.fields for point in points if point.measurement == HOST), {})
        no_swap = {"swap_used_percent": 0} if host.get("swap_used_bytes") == 0 else {}
        values = _values_in_scope("host", HOST_METRICS, no_swap | _with_memory_percent(host, host))
        watched = self.own_processes(points)
        for label, gpu in self._gpus.items():
            device = device_fields(gpu, points)
            values |= _values_in_scope(label, DEVICE_METRICS, _with_memory_percent(device, device))
            for point in processes_on(gpu, watched):
                values |= _process_values(point, label, device, host)
        return values

    def flatten(self, prefix: str, summary: WindowSummary, epoch: float) -> dict[str, float]:
        flat = self._flat_stats(prefix, summary.stats).copy()
        if self._boards:
            for key, gpu in self._energy_keys.items():
                flat[f"{prefix}/{key}"] = _nan_if_none(energy_of(gpu, summary).joules)
            total = total_energy([energy_of(gpu, summary) for gpu in self._boards])
            flat[f"{prefix}/energy (J)"] = _nan_if_none(total.joules)
            flat[f"{prefix}/energy_estimated"] = float(total.estimated)
            flat[f"{prefix}/energy_mismatch"] = float(total.mismatch)
            flat[f"{prefix}/energy_partial"] = float(total.partial)
            flat[f"{prefix}/too_short"] = float(summary.is_too_short)
        flat[f"{prefix}/duration (s)"] = summary.seconds
        flat[f"{prefix}/timestamp"] = epoch
        flat[f"{prefix}/last_timestamp"] = summary.newest.epoch
        return flat

    def _flat_stats(self, prefix: str, stats: Mapping[str, MeanMinMaxLast]) -> dict[str, float]:
        """Returns the statistics by key. The result is cached until the next sample."""
        last_prefix, last_stats, flat = self._last_flat_stats
        if stats is not last_stats or prefix != last_prefix:
            keys = _stat_keys(prefix, tuple(stats))
            flat = dict(zip(keys, chain.from_iterable(stats.values()), strict=True))
            self._last_flat_stats = (prefix, stats, flat)
        return flat

    def own_processes(self, points: Sequence[Point]) -> list[Point]:
        """Returns the points of the root processes and their descendants."""
        holdings = [point for point in points if point.measurement == PID]
        keys = [(point.fields["pid"], point.fields.get("started_seconds")) for point in holdings]
        known = self._is_watched
        is_watched = {
            key: known[key] if key in known else self._descends_from_root(*key) for key in keys
        }
        self._is_watched = is_watched
        return [point for point, key in zip(holdings, keys, strict=True) if is_watched[key]]

    def _descends_from_root(self, pid: int, started: float | None) -> bool:
        if pid in self._roots or INIT_PID in self._roots:
            return True
        if started is None:  # in another PID namespace, so the PID means nothing here
            return False
        try:
            return any(parent.pid in self._roots for parent in psutil.Process(pid).parents())
        except psutil.Error:
            return False


def _process_values(point: Point, label: str, device: Fields, host: Fields) -> dict[str, float]:
    fields = _with_memory_percent(point.fields, device)
    if "started_seconds" in fields:
        fields["running_seconds"] = max(0, point.time_ns / SECOND - fields["started_seconds"])
    if "host_memory_bytes" in fields and "memory_total_bytes" in host:
        share = fields["host_memory_bytes"] / host["memory_total_bytes"]
        fields["host_memory_percent"] = 100 * share
    scope = f"pid:{fields['pid']}"
    on_host = _values_in_scope(f"{scope}/host", PROCESS_HOST_METRICS, fields)
    return on_host | _values_in_scope(f"{scope}/{label}", PROCESS_DEVICE_METRICS, fields)


def _with_memory_percent(fields: Fields, whole: Fields) -> Fields:
    used, total = fields.get("memory_used_bytes"), whole.get("memory_total_bytes")
    if used is None or not total:
        return dict(fields)
    return fields | {"memory_percent": round(100 * used / total, 1)}


def _values_in_scope(
    scope: str, metrics: dict[str, tuple[str, int]], fields: Fields
) -> dict[str, float]:
    return {
        f"{scope}/{key}": fields.get(field, math.nan) / unit
        for key, (field, unit) in metrics.items()
    }


@lru_cache(maxsize=32)
def _stat_keys(prefix: str, names: tuple[str, ...]) -> list[str]:
    # The running time has no /mean, /min or /max. These three share the bare key, where the
    # maximum is written last and so stays.
    return [
        f"{prefix}/{name}{stat}"
        for name in names
        for stat in (
            ("", "", "", "/last")
            if name.endswith(RUNNING_TIME)
            else ("/mean", "/min", "/max", "/last")
        )
    ]


def _label(device: Device) -> str:
    label = f"gpu:{device.index}"
    return label if device.cuda_index is None else f"cuda:{device.cuda_index} ({label})"


def _nan_if_none(value: float | None) -> float:
    return math.nan if value is None else value
