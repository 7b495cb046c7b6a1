"""The MIG instances of one GPU."""

from collections.abc import Callable
from typing import NamedTuple

from gpumon.model.catalogue import MIG
from gpumon.model.points import Fields, Point, Tags, valid_fields
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.nvidia import readings
from gpumon.sources.nvidia.calls import Probe
from gpumon.sources.nvidia.profiling import Profiler
from gpumon.sources.nvidia.sweep import Sweep


class MigDevice(NamedTuple):
    slot: int
    uuid: str
    instance: int  # GPU instance id; its compute instances share its memory
    probe: Probe


def mig_devices(parent: Probe) -> list[MigDevice]:
    devices = []
    for slot in range(parent.ask("nvmlDeviceGetMaxMigDeviceCount") or 0):
        if handle := parent.ask("nvmlDeviceGetMigDeviceHandleByIndex", slot):  # slots can be empty
            probe = Probe(handle)
            uuid, instance = probe.ask("nvmlDeviceGetUUID"), probe.ask("nvmlDeviceGetGpuInstanceId")
            if uuid and instance is not None:
                devices.append(MigDevice(slot, uuid, instance, probe))
    return devices


class _Instance(NamedTuple):
    device: MigDevice
    identity: Fields
    memory: Sweep
    profiler: Profiler | None


class MigInstances:
    def __init__(self, parent: Probe, new_profiler: Callable[[int], Profiler | None]) -> None:
        self.devices: list[MigDevice] = []
        self._parent = parent
        self._new_profiler = new_profiler
        self._instances: dict[int, _Instance] = {}
        self._has_missed_one = False  # a recreated instance keeps its UUID but not its handle

    def refresh(self, enabled: bool) -> bool:
        """Follows a reconfiguration, and returns whether there was one."""
        before = [device.uuid for device in self.devices]
        self.devices = mig_devices(self._parent) if enabled else []
        if before == [device.uuid for device in self.devices] and not self._has_missed_one:
            return False
        self._has_missed_one = False
        self.close()
        for device in self.devices:
            if device.instance not in self._instances:
                identity = {
                    "mig_uuid": device.uuid,
                    "mig_index": device.slot,
                    "mig_name": device.probe.ask("nvmlDeviceGetName"),
                }
                memory = Sweep(device.probe, [readings.MEMORY_INFO])
                profiler = self._new_profiler(device.instance)
                self._instances[device.instance] = _Instance(device, identity, memory, profiler)
        return True

    def read(self, tick: Tick, parent_tags: Tags) -> list[Point]:
        points = []
        for number, (device, identity, memory, profiler) in self._instances.items():
            # Handles are reused: after a reconfiguration this one may be another instance.
            if device.probe.ask("nvmlDeviceGetUUID") != device.uuid:
                self._has_missed_one = True
                continue
            values = readings.with_memory_share(memory.read()) | (
                profiler.read() if profiler else {}
            )
            if fields := valid_fields(
                MIG, values | identity if tick.depth is Depth.FULL else values
            ):
                tags = (*parent_tags, ("mig_instance", str(number)))
                points.append(Point(MIG, tags, fields, tick.time_ns))
        return points

    def close(self) -> None:
        for instance in self._instances.values():
            if instance.profiler:
                instance.profiler.close()
        self._instances = {}
