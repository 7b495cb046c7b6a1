"""Finds the job of a process in its environment and among its ancestors."""

import re
import zlib
from itertools import pairwise
from os.path import basename
from pathlib import Path

from gpumon.model.points import Fields
from gpumon.sources.processes.cgroups import workload
from gpumon.sources.processes.commands import is_launcher, short_command
from gpumon.sources.processes.procfs import START_TICKS, lineage, read_stat, read_text
from gpumon.sources.system import boot_id

MAX_ENVIRONMENT_BYTES = 2**20
# Only these variables are kept. For each key, the first variable that is set counts.
_VARIABLES = {
    "job_id": ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"),
    "job_name": ("SLURM_JOB_NAME", "PBS_JOBNAME", "LSB_JOBNAME"),
    "job_account": ("SLURM_JOB_ACCOUNT", "PBS_ACCOUNT", "LSB_PROJECT_NAME"),
    "array": ("SLURM_ARRAY_JOB_ID",),
    "task": ("SLURM_ARRAY_TASK_ID",),
    "lsf_task": ("LSB_JOBINDEX",),
    "slurm_job_id": ("SLURM_JOB_ID",),
    "rank": ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"),
}


def from_environment(process: Path | str) -> dict[str, str]:
    """Returns what the environment says about the job, by the keys of _VARIABLES.

    For a task of a Slurm array, `job_array_id` is added. Only root can read the environment of
    another user's process.
    """
    try:
        entries = read_text(process, "environ", MAX_ENVIRONMENT_BYTES).split("\0")
    except OSError:
        return {}
    variables = dict(entry.partition("=")[::2] for entry in entries)
    found = {
        key: value
        for key, names in _VARIABLES.items()
        if (value := next(filter(None, map(variables.get, names)), None))
    }
    if "array" in found and "task" in found:
        found["job_array_id"] = f"{found['array']}_{found['task']}"
    # This drops the server's name, which PBS appends to the ID.
    if number := re.match(r"[0-9]{1,20}(\[[0-9]{1,9}\])?", found.pop("job_id", "")):
        task = found.get("lsf_task", "0")
        is_task = task.isdecimal() and int(task[:9])
        found["job_id"] = f"{number[0]}[{task}]" if is_task else number[0]
    return found


def own_job_id() -> str | None:
    """Returns the ID of the batch job that this process runs in."""
    own = Path("/proc/self")
    job_id = workload(read_text(own, "cgroup"), own.resolve())["job_id"]
    return job_id or from_environment(own).get("job_id")


def from_ancestors(process: Path | str) -> Fields:
    """Returns the nearest launcher as `job_command`, and the nearest `gpumon run` as `run_id`."""
    found: Fields = {}
    for folder, argv in lineage(process):
        if is_launcher(command := short_command(argv)):
            found.setdefault("job_command", command)
        names = [basename(word) for word in argv[:5]]
        if folder != str(process) and ("gpumon", "run") in pairwise(names):
            return found | {"run_id": run_id(folder)}
    return found


def run_id(process: Path | str) -> str:
    """Returns the ID of a `gpumon run` process.

    The run and the daemon each compute the ID, and agree even in different PID namespaces.
    """
    pids = re.search(r"^NSpid:.*\s(\d+)$", read_text(process, "status"), re.MULTILINE)
    return short_id(boot_id(), pids[1] if pids else "", read_stat(process)[1][START_TICKS])


def short_id(*parts: object) -> str:
    """Returns 12 hex digits. This avoids hashlib, which would load OpenSSL and cost 4 MiB."""
    data = "\0".join(map(str, parts)).encode()
    return f"{zlib.crc32(data):08x}{zlib.crc32(data[::-1]) & 0xFFFF:04x}"
