"""Looks up the user, command and job of each PID that the driver lists.

The lookup happens once for each process. After that, a sample reads only /proc/PID/stat.
"""

import errno
import os
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from gpumon.model.catalogue import GROUP_TAG, NO_SCHEDULER_PROJECT, PID, PROJECT_TAG
from gpumon.model.errors import WarnOnce
from gpumon.model.periods import SECOND
from gpumon.model.points import Fields, Point, Tags, make_tags, valid_fields
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sampling.watchdog import Watchdog, heartbeat
from gpumon.sources.processes.cgroups import is_made_by_slurm, workload
from gpumon.sources.processes.commands import UNKNOWN_COMMAND, command_of
from gpumon.sources.processes.cpu_load import CpuLoad
from gpumon.sources.processes.environment import number
from gpumon.sources.processes.groups import UserGroups
from gpumon.sources.processes.lineage import ProcessInfo, read_lineage
from gpumon.sources.processes.membership import Membership, find_membership, job_environment
from gpumon.sources.processes.pods import PodNames
from gpumon.sources.processes.procfs import (
    CLOCK_TICKS,
    MIN_CPU_SECONDS,
    PAGE_BYTES,
    RESIDENT_PAGES,
    START_TICKS,
    SYSTEM_TICKS,
    USER_TICKS,
    read_stat,
    read_text,
    user_id,
)
from gpumon.sources.processes.slurm import SlurmJobs, launch_fields
from gpumon.sources.system import boot_seconds, user_name

UNKNOWN_OWNER: Tags = (("user", "unknown"), ("command", UNKNOWN_COMMAND))
HOST_PID_NAMESPACE = "pid:[4026531836]"  # fixed in the kernel
_GPU_DEVICES = ("/dev/nvidia", "/dev/dxg")  # the second is WSL's
# `cpu_load_percent` explains why a GPU waits, and costs more reads. So it is measured only on a
# host with few GPU processes, and only for a process that makes little use of its GPU.
MAX_PROCESSES_FOR_CPU_LOAD, LOW_USE_PERCENT = 64, 60
LINEAGE_SECONDS = 1.0  # less than the time after which all lookups count as stalled


class _Process:
    """What is known about one process, from one sample to the next."""

    def __init__(
        self,
        name: str,
        start_ticks: str,
        environment: Mapping[str, str],
        tags: Tags,
        membership: Membership,
        boot_seconds: float,
    ) -> None:
        # The start time shows that a PID was reused, and the name that its title has changed.
        self.start_ticks, self.name = start_ticks, name
        self.environment, self.membership = environment, membership
        self._owner_tags, self.owner = tags, dict(tags)
        self.job_id = self.owner.get("job_id")
        self._own_fields = self._fields_at_first_sight(boot_seconds)
        # What Slurm and the kubelet say can become known later than the process itself.
        self.job_names: Mapping[str, str] = {}
        self.pod_names: Tags = ()
        self.launch: Fields = {}
        self.group: str | None = None
        self.awaits_names = bool(self.job_id) or "pod" in self.owner
        self.awaits_group = True
        self.is_in_jobs_cgroup = False
        self.tags, self.fixed_fields = self._owner_tags, self._own_fields
        self.usage: Fields = {}  # of the newest sample; empty if that could not be read
        self.cpu_ticks = 0
        self.cpu_window_start: tuple[int, float] | None = None  # CPU ticks and monotonic time
        self.cpu_load: CpuLoad | None = None

    def set_names(self, job: Mapping[str, str], pod: Tags, launch: Fields) -> None:
        self.job_names, self.pod_names, self.launch = job, pod, launch
        job_tags = make_tags({name: job.get(name) for name in ("job_name", "job_account")})
        billing_tags = make_tags({GROUP_TAG: self.group, PROJECT_TAG: self._scheduler_project()})
        self.tags = self._owner_tags + job_tags + pod + billing_tags
        array_id = make_tags({"job_array_id": job.get("job_array_id")})
        self.fixed_fields = self._own_fields | dict(array_id) | launch

    def set_group(self, group: str | None) -> None:
        self.group = group
        self.set_names(self.job_names, self.pod_names, self.launch)

    def _scheduler_project(self) -> str | None:
        """Returns squeue's account or the pod's namespace, and never what the environment says."""
        job, account = self.job_names, self.job_names.get("job_account")
        # Only squeue names the job's user. Anyone can put another's job ID into the environment.
        is_confirmed = "user" in job and (
            self.is_in_jobs_cgroup or job["user"] == self.owner.get("user")
        )
        if account and is_confirmed:
            return account
        none = NO_SCHEDULER_PROJECT if account or not self.group else None
        return dict(self.pod_names).get("pod_namespace", none)

    def _fields_at_first_sight(self, boot_seconds: float) -> Fields:
        environment, membership = self.environment, self.membership
        readings = {
            "started_seconds": boot_seconds + int(self.start_ticks) / CLOCK_TICKS,
            "start_ticks": int(self.start_ticks),
            "job_launched_seconds": boot_seconds + membership.launch_ticks / CLOCK_TICKS,
            "job_root_pid": membership.root_pid,
            "job_rank": number(environment.get("rank")),
        }
        fields = valid_fields(PID, readings) | membership.fields
        root_command = dict(make_tags({"job_command": membership.root_command}))
        if root_command.get("job_command") != self.owner.get("command"):
            fields |= root_command
        if self.job_id and environment.get("slurm_job_id") == self.job_id:
            fields |= launch_fields(environment.get("start_time"), environment.get("restarts"))
        return fields


def unknown_owners(holdings: list[Point]) -> list[Point]:
    return [point._replace(tags=point.tags + UNKNOWN_OWNER) for point in holdings]


class Owners:
    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = str(proc)
        namespace = proc / "self/ns/pid"
        self.sees_host = namespace.is_symlink() and os.readlink(namespace) == HOST_PID_NAMESPACE
        self._boot_seconds = boot_seconds()
        self._processes: dict[int, _Process] = {}
        self._held_since: dict[tuple[object, ...], float | None] = {}  # by GPU, PID and start
        self._gpu_pids: set[int] = set()  # the processes that compute on a GPU
        self._listed_gpus: Collection[Tags] = ()  # in the last full sample
        self._lineage_reads = Watchdog()
        self._slurm, self._pods, self._groups = SlurmJobs(), PodNames(), UserGroups()
        self._namespace_warning, self._nameless_warning = WarnOnce(), WarnOnce()

    def resolve(self, holdings: list[Point], listed: Collection[Tags], tick: Tick) -> list[Point]:
        """Adds owners to PID points. `listed` has the GPUs whose processes could be listed."""
        is_full = tick.depth is Depth.FULL
        pids, held_before = {point.fields["pid"] for point in holdings}, self._held_since
        if not pids <= self._processes.keys():
            self._gpu_pids |= {point.fields["pid"] for point in holdings if _computes(point.fields)}
        if is_full:  # only a full sample lists every GPU, and so shows which processes have gone
            self._processes = {pid: self._processes[pid] for pid in pids & self._processes.keys()}
            self._held_since = {}
            self._gpu_pids &= pids
        for pid in pids:
            if process := self._update(pid, self._processes.pop(pid, None), tick.monotonic):
                self._processes[pid] = process
        measures_load = is_full and len(holdings) <= MAX_PROCESSES_FOR_CPU_LOAD
        resolved = []
        for _, gpu, readings, time_ns in holdings:
            if process := self._processes.get(pid := readings["pid"]):
                tags, fields = process.tags, {**readings, **process.fixed_fields, **process.usage}
                if measures_load and fields.get("utilization_percent", 0) < LOW_USE_PERCENT:
                    fields |= self._cpu_load(pid, process, tick.monotonic)
            else:
                tags, fields = UNKNOWN_OWNER, dict(readings)
            key = (gpu, pid, process and process.start_ticks)
            since = held_before[key] if key in held_before else self._hold_start(gpu, fields, tick)
            self._held_since[key] = since
            if since is not None:
                fields["held_since_seconds"] = since
            resolved.append(Point(PID, gpu + tags, fields, time_ns))
        if is_full:
            self._listed_gpus = listed
            self._slurm.keep_only({process.job_id for process in self._processes.values()})
        if not self.sees_host and not pids <= self._processes.keys():
            self.hint_at_namespace()
        return resolved

    def hint_at_namespace(self) -> None:
        self._namespace_warning.begin(
            "Some GPU processes cannot be seen from this PID namespace, so their owner is unknown."
            " Use the host's: docker run --pid=host, or hostPID in Kubernetes."
        )

    def _update(self, pid: int, process: _Process | None, now: float) -> _Process | None:
        """Returns the process that has this PID now, with its usage, or None if it is unknown."""
        folder = f"{self._proc}/{pid}"
        try:
            name, stat = read_stat(folder)
            cpu_ticks = int(stat[USER_TICKS]) + int(stat[SYSTEM_TICKS])
            usage: Fields = {"host_memory_bytes": int(stat[RESIDENT_PAGES]) * PAGE_BYTES}
            if not process or (process.start_ticks, process.name) != (stat[START_TICKS], name):
                if not self.sees_host and not _has_gpu_open(folder):
                    return None  # the driver may mean a host process with the same PID
                process = self._look_up(folder, name, stat[START_TICKS], process)
        except (OSError, IndexError) as error:
            if process and getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                process.usage = {}
                return process  # gpumon is out of descriptors, which must not change who pays
            return None
        ticks_before, read_at = process.cpu_window_start or (cpu_ticks, now)
        if (seconds := now - read_at) >= MIN_CPU_SECONDS:
            usage["cpu_percent"] = round(
                100 * (cpu_ticks - ticks_before) / CLOCK_TICKS / seconds, 1
            )
            ticks_before, read_at = cpu_ticks, now
        process.cpu_ticks, process.cpu_window_start = cpu_ticks, (ticks_before, read_at)
        process.usage = valid_fields(PID, usage)
        if process.awaits_group:
            group, is_recent = self._groups.look_up(process.owner["user"])
            process.set_group(group)
            process.awaits_group = not is_recent
        if process.awaits_names:
            self._update_names(process)
        return process

    def _look_up(
        self, folder: str, name: str, start_ticks: str, before: _Process | None
    ) -> _Process:
        """`before` is what was known under this PID. A process with a new title keeps its job."""
        before = before if before and before.start_ticks == start_ticks else None
        lineage = self._lineage(folder)
        owner = {"user": user_name(user_id(folder)), "command": command_of(folder) or name}
        environment = {**(before.environment if before else {}), **job_environment(lineage)}
        cgroup = read_text(folder, "cgroup")
        ids = workload(cgroup, folder, environment.get("job_id"))
        id_tags = make_tags(ids)
        if before and all(before.owner.get(key) == value for key, value in id_tags):
            membership = before.membership
        else:
            membership = find_membership(lineage, dict(id_tags), self._gpu_pids, self._membership)
        tags = make_tags(owner) + id_tags
        process = _Process(name, start_ticks, environment, tags, membership, self._boot_seconds)
        process.is_in_jobs_cgroup = is_made_by_slurm(cgroup)
        return process

    def _lineage(self, folder: str) -> list[ProcessInfo]:
        """A stuck process may never give its arguments. Only its own owner is then unknown."""
        job = {folder: partial(read_lineage, folder)}
        lineage = self._lineage_reads.run(job, LINEAGE_SECONDS).get(folder, TimeoutError())
        heartbeat()
        if isinstance(lineage, Exception):
            raise lineage
        return list(lineage)

    def _membership(self, process: ProcessInfo) -> Membership | None:
        known = self._processes.get(process.pid)
        return known.membership if known and int(known.start_ticks) == process.start_ticks else None

    def _update_names(self, process: _Process) -> None:
        """Asks for the names of the process's job and pod, until the answers cannot change."""
        job, pod, environment = process.job_names, process.pod_names, process.environment
        awaits_job, launch = False, None
        if process.job_id:
            # A user can forge the environment, so it counts only if Slurm cannot be asked.
            may_be_slurm = "slurm_job_id" in environment or "job_id" not in environment
            answer = self._slurm.describe(process.job_id) if may_be_slurm else None
            job = environment if answer is None else answer
            if answer is None and "job_id" not in environment:
                self._nameless_warning.begin(
                    "Jobs are stored without their names and accounts: squeue is not found, and"
                    " their environment cannot be read. With Slurm, run gpumon doctor."
                )
            if not job and process.job_id in self._slurm.unanswered and "job_name" in environment:
                job = {"job_name": environment["job_name"]}  # no bill depends on the name
            launch = self._slurm.launch(process.job_id) if answer else None
            awaits_job = may_be_slurm and launch is None
        is_in_pod = "pod" in process.owner
        if is_in_pod and not pod:
            pod = self._pods.tags_of(process.owner)
        if (job, pod, launch or {}) != (process.job_names, process.pod_names, process.launch):
            process.set_names(job, pod, launch or {})
        process.awaits_names = awaits_job or (is_in_pod and not pod)

    def _hold_start(self, gpu: Tags, fields: Fields, tick: Tick) -> float | None:
        """Returns since when a process has held a GPU on which it is seen for the first time."""
        # If the GPU was not watched before, the best estimate is the start of the process.
        since = tick.time_ns / SECOND if gpu in self._listed_gpus else fields.get("started_seconds")
        return valid_fields(PID, {"held_since_seconds": since}).get("held_since_seconds")

    def _cpu_load(self, pid: int, process: _Process, now: float) -> Fields:
        if not process.usage:
            return {}
        process.cpu_load = process.cpu_load or CpuLoad(self._proc, pid)
        load = process.cpu_load.read(process.cpu_ticks, now)
        return valid_fields(PID, {"cpu_load_percent": load})


def _computes(holding: Fields) -> bool:
    """A terminal or an editor that draws on the GPU is no part of the programs that it starts."""
    return "is_compute" in holding and "is_graphics" not in holding


def _has_gpu_open(folder: str) -> bool:
    targets = (os.path.realpath(f"{folder}/fd/{fd}") for fd in os.listdir(f"{folder}/fd"))
    return any(target.startswith(_GPU_DEVICES) for target in targets)
