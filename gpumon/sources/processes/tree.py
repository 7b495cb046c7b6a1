"""Follows the descendants of one process: who they are, and how hard they work the CPU."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpumon.sources.processes.cgroups import stat_fields
from gpumon.sources.processes.owners import MIN_CPU_WINDOW

_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")
_PARENT, _OWN_TIMES, _REAPED_TIMES = 1, slice(11, 13), slice(13, 15)


class JobState(NamedTuple):
    pids: frozenset[int]  # also those that ended just now, which the driver may still list
    cpu_percent: float | None = None  # of one core, over all its processes
    # The time that its busiest process had or waited for a core; or, if higher, the job's use
    # of the cores allowed.
    cpu_load_percent: float | None = None
    is_followed: bool = True  # otherwise the job is known by stored points alone


class ProcessTree:
    def __init__(self, root: int, proc: Path = Path("/proc")) -> None:
        self._root, self._proc = root, proc
        self._cores = usable_cores()
        self._strangers: set[int] = set()  # they never become descendants, so each is read once
        self._demand: dict[int, float] = {}
        self._total_ticks = 0
        self._read_at: float | None = None

    def read(self, now: float) -> JobState:
        stats = self._members()
        reaped = sum(int(ticks) for stat in stats.values() for ticks in stat[_REAPED_TIMES])
        ticks = {pid: sum(map(int, s[_OWN_TIMES])) for pid, s in stats.items() if pid != self._root}
        total = reaped + sum(ticks.values())
        demand = {pid: used + self._queued_ticks(pid) for pid, used in ticks.items()}
        state = JobState(frozenset(demand.keys() | self._demand.keys()))
        # The total falls if a process ends that no one waits for.
        is_measured = self._read_at is not None and total >= self._total_ticks
        if is_measured and (window := now - (self._read_at or 0)) >= MIN_CPU_WINDOW:
            busiest = max((n - self._demand.get(pid, 0) for pid, n in demand.items()), default=0)
            used, scale = total - self._total_ticks, 100 / _CLOCK_TICKS / window
            load = min(100, scale * max(busiest, used / self._cores))
            state = JobState(state.pids, scale * used, load)
        self._demand, self._total_ticks, self._read_at = demand, total, now
        return state

    def _queued_ticks(self, pid: int) -> float:
        """On a crowded host, a process that the CPU holds back gets less than a core."""
        try:
            return (
                int((self._proc / f"{pid}/schedstat").read_text().split()[1]) * _CLOCK_TICKS / 1e9
            )
        except (OSError, IndexError):
            return 0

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
