"""Whether one core holds a process or one of its workers back."""

import contextlib
import os
from pathlib import Path

from gpumon.sources.processes.cgroups import stat_fields
from gpumon.sources.system import read_start

MAX_CHILDREN = 64
_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")
_OWN_TIMES = slice(11, 13)


class CpuLoad:
    def __init__(self) -> None:
        self._ticks: dict[int, int] = {}
        self._read_at = -1.0
        self._load: float | None = None

    def read(self, proc: Path, pid: int, now: float) -> float | None:
        """Of the busiest since the last call, in percent of a core."""
        if now == self._read_at:  # it holds several GPUs
            return self._load
        try:
            children = read_start(f"{proc}/{pid}/task/{pid}/children").split()
        except OSError:
            return None
        ticks = {}
        for each in (pid, *map(int, children[:MAX_CHILDREN])):
            with contextlib.suppress(OSError, IndexError):
                ticks[each] = sum(map(int, stat_fields(f"{proc}/{each}")[1][_OWN_TIMES]))
        used = [ticks[each] - self._ticks[each] for each in ticks.keys() & self._ticks.keys()]
        seconds, self._ticks, self._read_at = now - self._read_at, ticks, now
        self._load = min(100, 100 * max(used) / _CLOCK_TICKS / seconds) if used else None
        return self._load
