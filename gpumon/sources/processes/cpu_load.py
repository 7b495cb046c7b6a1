"""Measures whether a process, or one of its workers, is limited by a single CPU core."""

from gpumon.sources.processes.procfs import CLOCK_TICKS, SYSTEM_TICKS, USER_TICKS, read_stat
from gpumon.sources.system import read_start

MAX_CHILDREN = 64


class CpuLoad:
    def __init__(self, proc: str, pid: int) -> None:
        self._proc, self._pid = proc, pid
        self._ticks: dict[int, int] = {}  # by PID
        self._read_at = -1.0
        self._load: float | None = None

    def read(self, own_ticks: int, now: float) -> float | None:
        """Returns the highest CPU use of the process and its children since the last call.

        The unit is percent of one core. `own_ticks` is the CPU time of the process itself.
        """
        if now == self._read_at:  # a process on several GPUs is asked about once for each GPU
            return self._load
        try:
            children = read_start(f"{self._proc}/{self._pid}/task/{self._pid}/children").split()
        except OSError:
            return None
        ticks = {self._pid: own_ticks}
        for child in map(int, children[:MAX_CHILDREN]):
            try:
                stat = read_stat(f"{self._proc}/{child}")[1]
                ticks[child] = int(stat[USER_TICKS]) + int(stat[SYSTEM_TICKS])
            except (OSError, IndexError):
                continue  # the child has just ended
        used = [ticks[pid] - self._ticks[pid] for pid in ticks.keys() & self._ticks.keys()]
        seconds, self._ticks, self._read_at = now - self._read_at, ticks, now
        self._load = min(100, 100 * max(used) / CLOCK_TICKS / seconds) if used else None
        return self._load
