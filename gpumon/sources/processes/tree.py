"""Follows the descendants of one process, and measures their CPU use."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpumon.model.periods import SECOND
from gpumon.sources.processes.procfs import (
    CLOCK_TICKS,
    MIN_CPU_SECONDS,
    OWN_TICKS,
    PARENT_PID,
    REAPED_CHILDREN_TICKS,
    read_stat,
    read_text,
)


class JobState(NamedTuple):
    pids: frozenset[int]  # includes those that have just ended, which the driver may still list
    cpu_percent: float | None = None  # all processes together, in percent of one core
    # The higher of two shares: the time that the busiest process ran or waited for a core, and
    # the job's use of the cores that it is allowed.
    cpu_load_percent: float | None = None


class ProcessTree:
    def __init__(self, root: int, proc: Path = Path("/proc")) -> None:
        self._root, self._proc = root, proc
        self._cores = usable_cores()
        self._unrelated: set[int] = set()  # these never become descendants, so each is read once
        self._demand: dict[int, float] = {}  # by PID: the ticks that it ran or waited for a core
        self._total_ticks = 0
        self._read_at: float | None = None

    def read(self, now: float) -> JobState:
        stats = self._read_members()
        reaped = sum(int(ticks) for stat in stats.values() for ticks in stat[REAPED_CHILDREN_TICKS])
        ticks = {pid: sum(map(int, s[OWN_TICKS])) for pid, s in stats.items() if pid != self._root}
        total = reaped + sum(ticks.values())
        demand = {pid: used + self._queued_ticks(pid) for pid, used in ticks.items()}
        state = JobState(frozenset(demand.keys() | self._demand.keys()))
        # The total falls when a process ends and no member of the job reaps it.
        is_measured = self._read_at is not None and total >= self._total_ticks
        if is_measured and (window := now - (self._read_at or 0)) >= MIN_CPU_SECONDS:
            busiest = max((n - self._demand.get(pid, 0) for pid, n in demand.items()), default=0)
            used, scale = total - self._total_ticks, 100 / CLOCK_TICKS / window
            load = min(100, scale * max(busiest, used / self._cores))
            state = JobState(state.pids, scale * used, load)
        self._demand, self._total_ticks, self._read_at = demand, total, now
        return state

    def _queued_ticks(self, pid: int) -> float:
        """Returns how long a process has waited for a core, as it does on a crowded host."""
        try:
            waited_ns = int(read_text(f"{self._proc}/{pid}", "schedstat").split()[1])
        except (OSError, IndexError):
            return 0
        return waited_ns * CLOCK_TICKS / SECOND

    def _read_members(self) -> dict[int, list[str]]:
        """Returns the stat fields of the root process and of each descendant, by PID."""
        alive = {int(name) for name in os.listdir(self._proc) if name.isdigit()}
        self._unrelated &= alive
        stats, children = {}, defaultdict(list)
        for pid in alive - self._unrelated:
            try:
                stats[pid] = read_stat(f"{self._proc}/{pid}")[1]
                children[int(stats[pid][PARENT_PID])].append(pid)
            except (OSError, IndexError):
                stats.pop(pid, None)

        def with_descendants(pids: list[int]) -> list[int]:
            for pid in pids:  # the loop also visits the children that it appends
                pids += children.pop(pid, [])
            return pids

        members = with_descendants([self._root])
        # A process whose parent ended during this read is in neither group, and is read again.
        self._unrelated.update(with_descendants([0, *self._unrelated]))
        return {pid: stats[pid] for pid in members if pid in stats}


def usable_cores(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> float:
    """Returns the number of cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = quota_file.read_text().split()
        return min(cores, int(quota) / int(period))
    except (OSError, ValueError):
        return cores
