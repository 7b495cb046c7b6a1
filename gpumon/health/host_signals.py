"""Gathers the judge's news: the kernel log, the PCI bus and requests to clear."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gpumon.health.status_file import read_clearances
from gpumon.model.catalogue import EVENT, GPU
from gpumon.model.points import Point
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sampling.watchdog import Watchdog
from gpumon.sources.kernel_log import KernelEntry, KernelLog
from gpumon.sources.pci import Bus, pci_address, scan_bus

POLL_SECONDS, BUS_SECONDS = 0.9, 60.0
SCAN_SECONDS = 0.5


class HostSignals(NamedTuple):
    kernel: Sequence[KernelEntry] = ()
    bus: Bus | None = None  # None if this process watches only some GPUs
    cleared_ns: Mapping[str, int] = {}  # when each record was last cleared by command


class HostSignalReader:
    """`user_ids` are those who may clear a fault, beside root."""

    def __init__(self, user_ids: Collection[int]) -> None:
        self.kernel_log = KernelLog()
        self._user_ids = user_ids
        self._watchdog = Watchdog()
        self._bus: Bus | None = None
        self._listed: frozenset[str] | None = None
        self._polled_at = math.inf  # the first full sample says whose addresses the log names
        self._scanned_at = -math.inf

    def read(self, tick: Tick, points: list[Point]) -> HostSignals:
        if tick.depth is Depth.FULL and not tick.gpus:
            self._scan(tick.monotonic, points)
        # The log's line says more than the driver's event, and must not come after it.
        has_event = any(point.measurement == EVENT for point in points)
        waited = tick.monotonic - self._polled_at
        if tick.depth is Depth.FULL or waited >= (0 if has_event else POLL_SECONDS):
            self._polled_at = tick.monotonic
            return HostSignals(self.kernel_log.read(), self._bus, read_clearances(self._user_ids))
        return HostSignals(bus=self._bus)

    def close(self) -> None:
        self.kernel_log.close()

    def _scan(self, now: float, points: list[Point]) -> None:
        gpus = (point.fields for point in points if point.measurement == GPU)
        listed = frozenset(pci_address(gpu.get("pci_bus_id", "")) for gpu in gpus)
        if listed != self._listed or now - self._scanned_at >= BUS_SECONDS:
            self._listed, self._scanned_at = listed, now
            bus = self._watchdog.run({"bus": partial(scan_bus, listed)}, SCAN_SECONDS).get("bus")
            self._bus = bus if isinstance(bus, Bus) else None
