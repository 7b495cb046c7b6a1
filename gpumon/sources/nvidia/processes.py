"""The processes on one GPU, as the driver lists them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gpumon.model.points import Fields
from gpumon.sources.nvidia.calls import Probe

MAX_PID = 2**22
NO_INSTANCE = 0xFFFFFFFF
_LISTS = {
    "is_compute": "nvmlDeviceGetComputeRunningProcesses",
    "is_graphics": "nvmlDeviceGetGraphicsRunningProcesses",
    "is_mps_client": "nvmlDeviceGetMPSComputeRunningProcesses",
}
_SHARES = {
    "utilization_percent": "smUtil",
    "memory_utilization_percent": "memUtil",
    "encoder_utilization_percent": "encUtil",
    "decoder_utilization_percent": "decUtil",
}


def list_processes(probes: Sequence[Probe], memory_total: int | None) -> list[Fields] | None:
    """The processes on a GPU or on its MIG devices; None if there is no list to trust."""
    found: dict[tuple[int, int], Fields] = {}
    for probe in probes:
        lists = {kind: _ask(probe, name) for kind, name in _LISTS.items()}
        if lists["is_compute"] is None:
            return None
        listed = [(kind, entry) for kind, entries in lists.items() for entry in entries or ()]
        for kind, entry in listed:
            memory, on = entry.usedGpuMemory, entry.gpuInstanceId
            # Early R535 drivers write records of another size, which garbles all but the first.
            if not 0 < entry.pid <= MAX_PID or (memory and memory_total and memory > memory_total):
                return None
            new = {"pid": entry.pid, "mig_instance": None if on == NO_INSTANCE else on}
            process = found.setdefault((entry.pid, on), new)
            # A process in two lists has its memory in both.
            process |= {kind: 1, "memory_used_bytes": process.get("memory_used_bytes") or memory}
    return list(found.values())


def _ask(probe: Probe, name: str) -> Any:
    entries = probe.ask(f"{name}_v3")
    return probe.ask(f"{name}_v2") if entries is None else entries


class ProcessActivity:
    """Each process's share of the GPU since the previous call."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._seen_until = 0  # the driver's own stamp: its clock differs between platforms

    def add_to(self, processes: list[Fields], gpu_work: float | None) -> None:
        answer = self._probe.ask("nvmlDeviceGetProcessUtilization", self._seen_until, empty=())
        if answer is None:
            return
        samples = defaultdict(list)
        for sample in answer:
            if sample.timeStamp > self._seen_until:
                samples[sample.pid].append(sample)
        if samples:
            self._seen_until = max(sample.timeStamp for sample in answer)
        elif gpu_work != 0:
            return  # no news yet; on a busy GPU that does not mean idle
        for process in processes:
            own = samples[process["pid"]]  # the driver leaves idle processes out
            for name, member in _SHARES.items():
                process[name] = sum(getattr(sample, member) for sample in own) / (len(own) or 1)
