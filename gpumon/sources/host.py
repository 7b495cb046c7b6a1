"""The machine's CPU, memory, swap and load."""

import os

import psutil

from gpumon.catalogue import HOST
from gpumon.metrics import Point, valid_fields
from gpumon.sampler import Tick
from gpumon.schedule import Depth

MIN_CPU_SECONDS = 0.05  # the kernel counts in steps of 10 ms


class HostSource:
    def open(self) -> None:
        self._busy, self._total = _cpu_seconds()

    def read(self, tick: Tick) -> list[Point]:
        if tick.depth is Depth.EVENTS:
            return []
        memory, swap = psutil.virtual_memory(), psutil.swap_memory()
        used = memory.total - memory.available
        readings = {
            "cpu_percent": self._cpu_percent(),
            "memory_used_bytes": used,
            "memory_total_bytes": memory.total,
            "memory_used_percent": round(100 * used / memory.total, 2),
            "swap_used_bytes": swap.used,
            "swap_used_percent": swap.percent if swap.total else None,
            **dict(zip(("load_1m", "load_5m", "load_15m"), os.getloadavg(), strict=True)),
        }
        return [Point(HOST, (), valid_fields(HOST, readings), tick.time_ns)]

    def close(self) -> None:
        pass

    def _cpu_percent(self) -> float | None:
        # psutil.cpu_percent() answers 0.0 when too little time has passed to tell.
        busy, total = _cpu_seconds()
        if total - self._total < MIN_CPU_SECONDS:
            return None
        percent = 100 * (busy - self._busy) / (total - self._total)
        self._busy, self._total = busy, total
        return round(percent, 1)


def _cpu_seconds() -> tuple[float, float]:
    times = psutil.cpu_times()
    busy = times.user + times.nice + times.system + times.irq + times.softirq + times.steal
    return busy, busy + times.idle + times.iowait
