"""What a process's environment and ancestors say of the job that it belongs to."""

import re
import zlib
from itertools import pairwise
from os.path import basename
from pathlib import Path

from gpumon.model.points import Fields
from gpumon.sources.processes.cgroups import lineage, stat_fields, workload
from gpumon.sources.processes.commands import is_launcher, short_command
from gpumon.sources.system import boot_id

MAX_ENVIRONMENT_BYTES = 2**20
# The only variables that are kept. Of those for one thing, the first counts.
_VARIABLES = {
    "job_id": ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"),
    "job_name": ("SLURM_JOB_NAME", "PBS_JOBNAME", "LSB_JOBNAME"),
    "job_account": ("SLURM_JOB_ACCOUNT", "PBS_ACCOUNT", "LSB_PROJECT_NAME"),
    "array": ("SLURM_ARRAY_JOB_ID",),
    "task": ("SLURM_ARRAY_TASK_ID",),
    "lsf_task": ("LSB_JOBINDEX",),
    "slurm": ("SLURM_JOB_ID",),
    "rank": ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"),
}
_START_TIME = 19


def from_environment(process: Path) -> dict[str, str]:
    """By the keys of _VARIABLES. Another user's is open to root alone."""
    try:
        with (process / "environ").open("rb") as file:
            entries = file.read(MAX_ENVIRONMENT_BYTES).decode(errors="replace").split("\0")
    except OSError:
        return {}
    variables = dict(entry.partition("=")[::2] for entry in entries)
    found = {
        key: value
        for key, names in _VARIABLES.items()
        if (value := next(filter(None, map(variables.get, names)), None))
    }
    # PBS adds its server's name.
    if not (number := re.match(r"[0-9]{1,20}(\[[0-9]{1,9}\])?", found.pop("job_id", ""))):
        return found
    task = found.get("lsf_task", "0")
    return found | {
        "job_id": f"{number[0]}[{task}]" if task.isdecimal() and int(task[:9]) else number[0]
    }


def own_job_id() -> str | None:
    """The scheduler's job that this process is in."""
    own = Path("/proc/self")
    job_id = workload((own / "cgroup").read_text("latin-1"), own.resolve())["job_id"]
    return job_id or from_environment(own).get("job_id")


def from_ancestors(process: Path) -> Fields:
    found: Fields = {}
    for folder, argv in lineage(process):
        if is_launcher(command := short_command(argv)):
            found.setdefault("job_command", command)
        names = [basename(word) for word in argv[:5]]
        if folder != process and ("gpumon", "run") in pairwise(names):
            return found | {"run_id": run_id(folder)}
    return found


def run_id(process: Path) -> str:
    """Of a `gpumon run`. It and the daemon each work it out, also in different PID namespaces."""
    pids = re.search(r"^NSpid:.*\s(\d+)$", (process / "status").read_text("latin-1"), re.MULTILINE)
    return short_id(boot_id(), pids[1] if pids else "", stat_fields(process)[1][_START_TIME])


def short_id(*parts: object) -> str:
    """12 hex digits. hashlib would load OpenSSL, which costs 4 MiB."""
    data = "\0".join(map(str, parts)).encode()
    return f"{zlib.crc32(data):08x}{zlib.crc32(data[::-1]) & 0xFFFF:04x}"
