"""Counts the processes that the kernel has killed because memory ran out."""

import contextlib
import re
from typing import NamedTuple

from gpumon.config.shared import system_path


class OomKills(NamedTuple):
    in_cgroup: int = 0  # in the cgroup of this process
    on_machine: int = 0

    def since(self, before: "OomKills") -> "OomKills":
        return OomKills(*(max(0, now - then) for now, then in zip(self, before, strict=True)))


def count_oom_kills() -> OomKills:
    cgroup = _read_or_empty("/proc/self/cgroup")
    files = [f"/sys/fs/cgroup{path}/memory.events" for path in re.findall(r"(?m)^0::(.*)", cgroup)]
    files += [
        f"/sys/fs/cgroup/memory{path}/memory.oom_control"
        for path in re.findall(r"(?m)^\d+:memory:(.*)", cgroup)
    ]
    return OomKills(sum(map(_kills_in, files)), _kills_in("/proc/vmstat"))


def _kills_in(path: str) -> int:
    return sum(map(int, re.findall(r"(?m)^oom_kill (\d+)", _read_or_empty(path))))


def _read_or_empty(path: str) -> str:
    with contextlib.suppress(OSError):
        return system_path(path).read_text("latin-1")
    return ""
