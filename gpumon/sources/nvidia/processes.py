"""The processes on one GPU, as the driver lists them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gpumon.model.points import Fields
from gpumon.sources.nvidia.calls import Probe

MAX_PID = 2**22
NO_INSTANCE = 0xFFFFFFFF
_LISTS = [f"nvmlDeviceGet{kind}RunningProcesses" for kind in ("Compute", "Graphics", "MPSCompute")]


def list_processes(probes: Sequence[Probe], memory_total: int | None) -> list[Fields] | None:
    """The processes on a GPU or on its MIG devices; None if there is no list to trust."""
    found: dict[tuple[int, int], int | None] = {}
    for probe in probes:
        lists = [_ask(probe, name) for name in _LISTS]
        if lists[0] is None:
            return None
        for entry in (entry for entries in lists for entry in entries or ()):
            memory = entry.usedGpuMemory
            # Early R535 drivers write records of another size, which garbles all but the first.
            if not 0 < entry.pid <= MAX_PID or (memory and memory_total and memory > memory_total):
                return None
            # A process in two lists has its memory in both.
            key = (entry.pid, entry.gpuInstanceId)
            found[key] = found.get(key) or memory
    return [
        {"pid": pid, "memory_used_bytes": memory, "mig_instance": None if on == NO_INSTANCE else on}
        for (pid, on), memory in found.items()
    ]


def _ask(probe: Probe, name: str) -> Any:
    entries = probe.ask(f"{name}_v3")
    return probe.ask(f"{name}_v2") if entries is None else entries


class ProcessActivity:
    """Each process's share of the GPU since the previous call."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._seen_until = 0  # the driver's own stamp: its clock differs between platforms

    def add_to(self, processes: list[Fields], gpu_utilization: float | None) -> None:
        answer = self._probe.ask("nvmlDeviceGetProcessUtilization", self._seen_until, empty=())
        if answer is None:
            return
        samples = defaultdict(list)
        for sample in answer:
            if sample.timeStamp > self._seen_until:
                samples[sample.pid].append(sample)
        if samples:
            self._seen_until = max(sample.timeStamp for sample in answer)
        elif gpu_utilization != 0:
            return  # no news yet; on a busy GPU that does not mean idle
        for process in processes:
            own = samples[process["pid"]]  # the driver leaves idle processes out
            count = len(own) or 1
            process["utilization_percent"] = sum(sample.smUtil for sample in own) / count
            process["memory_utilization_percent"] = sum(sample.memUtil for sample in own) / count
