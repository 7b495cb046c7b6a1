"""Reads one GPU into points."""

import time

from gpumon.model.catalogue import GPU, PID
from gpumon.model.gpus import UNKNOWN_MODEL, is_selected
from gpumon.model.points import Fields, Point, Tags, make_tags, valid_fields
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.driver import DriverError
from gpumon.sources.nvidia.calls import Probe, call, nvml_error
from gpumon.sources.nvidia.errors import RESET_REQUIRED
from gpumon.sources.nvidia.mig import MigInstances
from gpumon.sources.nvidia.processes import ProcessActivity, list_processes
from gpumon.sources.nvidia.profiling import Profiler, supports_profiling
from gpumon.sources.nvidia.readings import CONSTANTS, Readings, board_names
from gpumon.sources.nvidia.session import NvmlSession
from gpumon.sources.nvidia.sweep import Sweep

REPROBE_SECONDS = 300  # a GPU in trouble may call anything unsupported


class NvidiaGpu:
    """A GpuReader."""

    def __init__(self, session: NvmlSession, index: int) -> None:
        self.tags: Tags | None = None  # once it has said who it is
        self._session = session
        self._index = index
        self._reader: _AnsweringGpu | None = None

    def read(self, tick: Tick) -> list[Point]:
        try:
            if self._reader and tick.depth is Depth.FULL and not self._reader.is_same_gpu():
                self.close()
            if not self._reader:
                probe = Probe(call("nvmlDeviceGetHandleByIndex", self._index))
                self.tags = self._identify(probe)
                if not is_selected(self.tags, tick.gpus):
                    return []
                self._reader = _AnsweringGpu(self._session, probe, self.tags)
            return self._reader.read(tick)
        except DriverError:
            self.close()
            raise

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def _identify(self, probe: Probe) -> Tags:
        uuid = call("nvmlDeviceGetUUID", probe.handle)
        model = probe.ask("nvmlDeviceGetName") or UNKNOWN_MODEL
        return make_tags({"gpu": self._index, "uuid": uuid, "model": model})


class _AnsweringGpu:
    """What is known about a GPU for as long as it keeps answering."""

    def __init__(self, session: NvmlSession, probe: Probe, tags: Tags) -> None:
        self._session, self._probe, self._tags = session, probe, tags
        self._constants = Sweep(probe, CONSTANTS).read() | session.versions | board_names(probe)
        if session.watch_xids(probe.handle, tags):
            self._constants["xid_errors"] = 0  # the judge keeps the count
        self._readings = Readings(probe, session.driver)
        self._can_profile = supports_profiling(probe.handle)
        self._profiler = self._new_profiler()
        self._mig = MigInstances(probe, self._new_profiler)
        self._activity = ProcessActivity(probe)
        self._probed_at = time.monotonic()

    def is_same_gpu(self) -> bool:
        return self._probe.ask("nvmlDeviceGetUUID") in (None, dict(self._tags).get("uuid"))

    def read(self, tick: Tick) -> list[Point]:
        probe = self._probe
        probe.answers = 0
        values = self._readings.every_tick()
        values["up"] = 1
        if probe.errors and not probe.answers:
            raise nvml_error(min(probe.errors))
        if self._profiler:
            values |= self._profiler.read()
        processes = self._read_full(values) if tick.depth is Depth.FULL else []
        return [
            Point(GPU, self._tags, valid_fields(GPU, values), tick.time_ns),
            *self._mig.read(tick, self._tags),
            *(Point(PID, self._tags, valid_fields(PID, each), tick.time_ns) for each in processes),
        ]

    def close(self) -> None:
        self._mig.close()
        if self._profiler:
            self._profiler.close()

    def _read_full(self, values: Fields) -> list[Fields]:
        probe = self._probe
        values |= self._readings.full(values.get("throttle_reasons"))
        values |= self._constants
        repartitioned = self._mig.refresh(bool(values.get("mig_enabled")))
        holders = [device.probe for device in self._mig.devices] or [probe]
        processes = list_processes(holders, values.get("memory_total_bytes"))
        if processes:
            self._activity.add_to(processes, values.get("utilization_percent"))
        values["processes"] = None if processes is None else len(processes)
        values["reset_required"] = RESET_REQUIRED in probe.errors
        if probe.errors or repartitioned or time.monotonic() - self._probed_at > REPROBE_SECONDS:
            self._probed_at = time.monotonic()
            probe.unsupported.clear()
            self._readings = Readings(probe, self._session.driver)
        probe.errors.clear()
        return processes or []

    def _new_profiler(self, instance: int | None = None) -> Profiler | None:
        turns = self._session.profiling_turns
        return Profiler(self._probe.handle, turns, instance) if self._can_profile else None
