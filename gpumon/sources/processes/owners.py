"""Looks up who is behind each PID that the driver lists."""

import errno
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import psutil

from gpumon.model.catalogue import PID
from gpumon.model.errors import WarnOnce
from gpumon.model.points import Fields, Point, Tags, make_tags, valid_fields
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.processes.cgroups import stat_fields, workload
from gpumon.sources.processes.commands import command_of
from gpumon.sources.processes.cpu_load import CpuLoad
from gpumon.sources.processes.membership import from_ancestors, from_environment
from gpumon.sources.processes.pods import PodNames
from gpumon.sources.processes.slurm import SlurmJobs
from gpumon.sources.system import user_name

UNKNOWN: Tags = (("user", "unknown"), ("command", "unknown"))
HOST_PID_NAMESPACE = "pid:[4026531836]"  # fixed in the kernel
MIN_CPU_WINDOW = 0.05
MAX_LOADS, LOW_USE_PERCENT = 64, 60  # with more processes or more use, no one asks why a GPU waits
_CLOCK_TICKS, _PAGE_BYTES = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_USER_TIME, _SYSTEM_TIME, _START_TIME, _RESIDENT = 11, 12, 19, 21


@dataclass
class _Process:
    identity: tuple[str, str]  # start time and name: a PID can be reused, a program replaced
    tags: Tags
    membership: Fields
    environment: dict[str, str]
    cpu_ticks: int
    cpu_read_at: float
    cpu_load: CpuLoad | None = None
    pod_names: Tags = ()


def unknown_owners(holdings: list[Point]) -> list[Point]:
    return [point._replace(tags=point.tags + UNKNOWN) for point in holdings]


class Owners:
    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        namespace = proc / "self/ns/pid"
        self.sees_host = namespace.is_symlink() and os.readlink(namespace) == HOST_PID_NAMESPACE
        self._booted = psutil.boot_time()
        self._known: dict[int, _Process] = {}
        self._held_since: dict[tuple[object, ...], float | None] = {}
        self._listed: Collection[Tags] = ()
        self._slurm, self._pods = SlurmJobs(), PodNames()
        self._hint = WarnOnce()

    def resolve(self, holdings: list[Point], listed: Collection[Tags], tick: Tick) -> list[Point]:
        """Adds owners to PID points. `listed` has the GPUs whose processes could be listed."""
        known, held_before = self._known, self._held_since
        if tick.depth is Depth.FULL:  # between full samples, only some GPUs are listed
            self._known, self._held_since = {}, {}
        pids = {point.fields["pid"] for point in holdings}
        usage = {pid: self._look_up(pid, known.pop(pid, None), tick.monotonic) for pid in pids}
        resolved = []
        for point in holdings:
            process = self._known.get(pid := point.fields["pid"])
            started = usage[pid].get("started_seconds")
            first_seen = tick.time_ns / 1e9 if point.tags in self._listed else started
            key = (point.tags, pid, process and process.identity[0])
            since = self._held_since[key] = held_before.get(key, first_seen)
            fields = point.fields | valid_fields(PID, usage[pid] | {"held_since_seconds": since})
            tags = UNKNOWN
            if process:
                tags, fields = self._with_job(process, fields)
                tags += self._pod_names(process)
                if len(holdings) <= MAX_LOADS:
                    fields |= self._cpu_load(process, fields, tick)
            resolved.append(Point(PID, point.tags + tags, fields, point.time_ns))
        if tick.depth is Depth.FULL:
            self._listed = listed
            self._slurm.keep_only({dict(each.tags).get("job_id") for each in self._known.values()})
        if not self.sees_host and not pids <= self._known.keys():
            self.hint_at_namespace()
        return resolved

    def _with_job(self, process: _Process, fields: Fields) -> tuple[Tags, Fields]:
        """A user can forge the environment, so it counts only where Slurm cannot be asked."""
        fields |= process.membership
        if not (job_id := dict(process.tags).get("job_id")):
            return process.tags, fields
        said = process.environment
        is_slurms = "slurm" in said or "job_id" not in said
        if is_slurms and (answer := self._slurm.describe(job_id)) is not None:
            said = answer
        elif "array" in said and "task" in said:
            said = said | {"job_array_id": f"{said['array']}_{said['task']}"}
        named = make_tags({name: said.get(name) for name in ("job_name", "job_account")})
        return process.tags + named, fields | dict(
            make_tags({"job_array_id": said.get("job_array_id")})
        )

    def _pod_names(self, process: _Process) -> Tags:
        if not process.pod_names and "pod" in (owner := dict(process.tags)):
            process.pod_names = self._pods.of(owner)
        return process.pod_names

    def _cpu_load(self, process: _Process, fields: Fields, tick: Tick) -> Fields:
        if fields.get("utilization_percent", 0) >= LOW_USE_PERCENT or tick.depth is not Depth.FULL:
            return {}
        process.cpu_load = process.cpu_load or CpuLoad()
        load = process.cpu_load.read(self._proc, fields["pid"], tick.monotonic)
        return valid_fields(PID, {"cpu_load_percent": load})

    def hint_at_namespace(self) -> None:
        self._hint.begin(
            "Some GPU processes cannot be seen from this PID namespace, so their owner is unknown."
            " Use the host's: docker run --pid=host, or hostPID in Kubernetes."
        )

    def _look_up(self, pid: int, known: _Process | None, now: float) -> Fields:
        try:
            name, stat = stat_fields(f"{self._proc}/{pid}")
            identity = (stat[_START_TIME], name)
            cpu_ticks = int(stat[_USER_TIME]) + int(stat[_SYSTEM_TIME])
            if not known or known.identity != identity:
                folder = self._proc / str(pid)
                if not self.sees_host and not _has_gpu_open(folder):
                    return {}  # the driver may mean a host process with the same number
                known = _Process(identity, *_identify(folder, name), cpu_ticks, now)
        except (OSError, IndexError) as error:
            if known and getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                self._known[pid] = known  # our own want of descriptors must not change who pays
            return {}
        self._known[pid] = known
        usage: Fields = {
            "host_memory_bytes": int(stat[_RESIDENT]) * _PAGE_BYTES,
            "started_seconds": self._booted + int(stat[_START_TIME]) / _CLOCK_TICKS,
        }
        if (window := now - known.cpu_read_at) >= MIN_CPU_WINDOW:
            seconds = (cpu_ticks - known.cpu_ticks) / _CLOCK_TICKS
            usage["cpu_percent"] = round(100 * seconds / window, 1)
            known.cpu_ticks, known.cpu_read_at = cpu_ticks, now
        return usage


def _identify(folder: Path, name: str) -> tuple[Tags, Fields, dict[str, str]]:
    def read(file: str) -> str:
        return (folder / file).read_text("utf-8", "replace")

    uid = int(read("status").partition("\nUid:")[2].split()[0])
    environment, place = from_environment(folder), workload(read("cgroup"), folder)
    place["job_id"] = place["job_id"] or environment.get("job_id")
    tags = make_tags({"user": user_name(uid), "command": command_of(folder) or name, **place})
    membership = dict(make_tags(from_ancestors(folder)))
    rank = environment.get("rank", "")
    ranks = {"job_rank": int(rank)} if rank.isascii() and rank.isdecimal() and len(rank) < 9 else {}
    return tags, {**membership, **ranks}, environment


def _has_gpu_open(folder: Path) -> bool:
    return any(os.path.realpath(fd).startswith("/dev/nvidia") for fd in (folder / "fd").iterdir())
