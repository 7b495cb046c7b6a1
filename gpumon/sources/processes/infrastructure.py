"""Tells the processes that hold a GPU from those that only serve or watch it."""

import re
from collections.abc import Sequence

from gpumon.model.catalogue import GPU, MIG, PID
from gpumon.model.gpus import by_gpu, gpu_id
from gpumon.model.points import Fields, Point
from gpumon.model.states import IDLE_PERCENT, WORK_FIELDS, work_percent
from gpumon.sampling.sampler import Tick

# From this much memory on, a process is a holder even while it does nothing.
COMPUTE_MIB = 48  # any CUDA context is larger
MIXED_MIB = 300  # Vulkan programs, browsers among them, are in both of the driver's lists
GRAPHICS_MIB = 1024
GRAPHICS_WORK_PERCENT = 10  # drawing a desktop takes less
PAUSE_SECONDS = 60  # a small process that has worked stays a holder for this long

_MPS_SERVER = re.compile(r"nvidia-cuda-mps(-server)?")  # the kernel cuts a name at 15 letters
_SERVICES = re.compile(
    r"X|Xorg(\.bin)?|Xwayland|gnome-shell|mutter.*|kwin.*|plasmashell|cinnamon|xfwm4|picom|sway"
    r"|Hyprland|weston|cosmic-comp|gnome-remote-desktop-daemon|nvidia-cuda-mps.*|nvidia-settings"
    r"|nvidia-persistenced|nv-hostengine|nv-fabricmanager|dcgm-exporter"
)


class Infrastructure:
    def __init__(self) -> None:
        self._worked_at: dict[object, float] = {}

    def set_apart(self, points: list[Point], processes: list[Point], tick: Tick) -> list[Point]:
        """Returns both: the processes marked, and the GPUs and instances counting only holders."""
        now = tick.monotonic
        self._worked_at = {
            key: at for key, at in self._worked_at.items() if now - at < PAUSE_SECONDS
        }
        on_gpu = by_gpu(processes, PID)
        for group in on_gpu.values():
            servers = _credit_mps_clients(group)
            for process in group:
                if process in servers or not self._is_holder(process, now):
                    process.fields["is_infrastructure"] = 1
        listed = {
            gpu_id(p.tags) for p in points if p.measurement == GPU and "processes" in p.fields
        }
        for point in points:
            if point.measurement in (GPU, MIG) and (gpu := gpu_id(point.tags)) in listed:
                _count(point, [process.fields for process in on_gpu[gpu]])
        return points + processes

    def _is_holder(self, process: Point, now: float) -> bool:
        fields, tags = process.fields, dict(process.tags)
        is_large = "is_compute" in fields and fields.get("memory_used_bytes", 0) >= 2**30
        if _SERVICES.fullmatch(tags["command"]) and not is_large:  # anyone can take such a name
            return False
        if "is_mps_client" in fields or "job_id" in tags:
            return True
        least_mib, least_work = COMPUTE_MIB, IDLE_PERCENT
        if "is_graphics" in fields:
            least_mib = MIXED_MIB if "is_compute" in fields else GRAPHICS_MIB
            least_work = GRAPHICS_WORK_PERCENT
        if "memory_used_bytes" not in fields and "is_compute" in fields:
            return True
        if fields.get("memory_used_bytes", 0) >= least_mib * 2**20:
            return True
        key = (process.tags, fields["pid"])
        if (work_percent(fields) or 0) >= least_work:
            self._worked_at[key] = now
        return key in self._worked_at


def _credit_mps_clients(processes: Sequence[Point]) -> list[Point]:
    """Returns the servers. The driver may book the work of all their clients to them."""
    if not any("is_mps_client" in process.fields for process in processes):
        return []
    servers = [process for process in processes if _is_mps_server(process)]
    clients = [p.fields for p in processes if "is_mps_client" in p.fields and p not in servers]
    for name in (*WORK_FIELDS, "memory_utilization_percent"):
        booked = sum(server.fields.pop(name, 0) for server in servers)
        if not booked or any(client.get(name) for client in clients):
            continue
        for client in clients:
            client[name] = min(100.0, booked)
            if len(clients) > 1:
                del client[name]  # each one's part is not known
    return servers


def _is_mps_server(process: Point) -> bool:
    if (command := process.tag("command") or "") != "unknown":
        return bool(_MPS_SERVER.fullmatch(command))
    is_small = process.fields.get("memory_used_bytes", 2**60) < 2 * COMPUTE_MIB * 2**20
    return is_small and "is_mps_client" not in process.fields


def _count(device: Point, processes: list[Fields]) -> None:
    if device.measurement == MIG:
        instance = device.tag("mig_instance")
        processes = [each for each in processes if str(each.get("mig_instance")) == instance]
    others = [each for each in processes if "is_infrastructure" in each]
    device.fields["processes"] = len(processes) - len(others)
    if device.measurement == MIG:
        return
    if memory := [each["memory_used_bytes"] for each in others if "memory_used_bytes" in each]:
        device.fields["infrastructure_memory_bytes"] = sum(memory)
    if use := [percent for percent in map(work_percent, others) if percent is not None]:
        device.fields["infrastructure_utilization_percent"] = min(100.0, sum(use))
