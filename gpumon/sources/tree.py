"""Follows the descendants of one process: who they are, and how hard they work the CPU."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpumon.sources.cgroups import stat_fields
from gpumon.sources.owners import MIN_CPU_WINDOW

_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")
_PARENT, _OWN_TIMES, _REAPED_TIMES = 1, slice(11, 13), slice(13, 15)


class JobState(NamedTuple):
    pids: frozenset[int]  # also those that ended just now, which the driver may still list
    cpu_percent: float | None = None  # of one core, over all its processes
    # Its busiest process against one core, or all of them against the cores allowed, if higher.
    cpu_load_percent: float | None = None


class ProcessTree:
    def __init__(self, root: int, proc: Path = Path("/proc")) -> None:
        self._root, self._proc = root, proc
        self._cores = usable_cores()
        self._strangers: set[int] = set()  # they never become descendants, so each is read once
        self._ticks: dict[int, int] = {}
        self._total_ticks = 0
        self._read_at: float | None = None

    def read(self, now: float) -> JobState:
        stats = self._members()
        reaped = sum(int(ticks) for stat in stats.values() for ticks in stat[_REAPED_TIMES])
        ticks = {pid: sum(map(int, s[_OWN_TIMES])) for pid, s in stats.items() if pid != self._root}
        total = reaped + sum(ticks.values())
        state = JobState(frozenset(ticks.keys() | self._ticks.keys()))
        # The total falls if a process ends that no one waits for.
        is_measured = self._read_at is not None and total >= self._total_ticks
        if is_measured and (window := now - (self._read_at or 0)) >= MIN_CPU_WINDOW:
            busiest = max((n - self._ticks.get(pid, 0) for pid, n in ticks.items()), default=0)
            used, scale = total - self._total_ticks, 100 / _CLOCK_TICKS / window
            load = min(100, scale * max(busiest, used / self._cores))
            state = JobState(state.pids, scale * used, load)
        self._ticks, self._total_ticks, self._read_at = ticks, total, now
        return state

    def _members(self) -> dict[int, list[str]]:
        alive = {int(name) for name in os.listdir(self._proc) if name.isdigit()}
        self._strangers &= alive
        stats, children = {}, defaultdict(list)
        for pid in alive - self._strangers:
            try:
                stats[pid] = stat_fields(self._proc / str(pid))[1]
                children[int(stats[pid][_PARENT])].append(pid)
            except (OSError, IndexError):
                stats.pop(pid, None)

        def family(heads: list[int]) -> list[int]:
            for pid in heads:
                heads += children.pop(pid, [])
            return heads

        members = family([self._root])
        # One whose parent ended while we read is in neither family, and is read again next time.
        self._strangers.update(family([0, *self._strangers]))
        return {pid: stats[pid] for pid in members if pid in stats}


def usable_cores(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> float:
    """Those that we may run on, or fewer under a container's quota."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = quota_file.read_text().split()
        return min(cores, int(quota) / int(period))
    except (OSError, ValueError):
        return cores
