"""Counts the processes that the kernel has killed for want of memory."""

import contextlib
import re
from typing import NamedTuple

from gpumon.config.shared import system_path


class OomKills(NamedTuple):
    in_cgroup: int = 0  # this process's own
    on_machine: int = 0

    def since(self, before: "OomKills") -> "OomKills":
        return OomKills(*(max(0, now - then) for now, then in zip(self, before, strict=True)))


def count_oom_kills() -> OomKills:
    cgroup = _text("/proc/self/cgroup")
    files = [f"/sys/fs/cgroup{path}/memory.events" for path in re.findall(r"(?m)^0::(.*)", cgroup)]
    files += [
        f"/sys/fs/cgroup/memory{path}/memory.oom_control"
        for path in re.findall(r"(?m)^\d+:memory:(.*)", cgroup)
    ]
    return OomKills(sum(map(_kills, files)), _kills("/proc/vmstat"))


def _kills(path: str) -> int:
    return sum(map(int, re.findall(r"(?m)^oom_kill (\d+)", _text(path))))


def _text(path: str) -> str:
    with contextlib.suppress(OSError):
        return system_path(path).read_text("latin-1")
    return ""
