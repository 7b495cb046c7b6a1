"""Finds a process's Slurm job, container and pod in the text of /proc/PID/cgroup."""

import re
from pathlib import Path

_JOB = re.compile(r"/(?:slurm[^/]*/uid_\d+|[^/]*slurmstepd\.scope)/job_(\d+)")
_SLUID = re.compile(r"slurmstepd\.scope/(s[0-9A-HJKMNP-TV-Z]{13})(?:/|$)", re.MULTILINE)
_CONTAINER = re.compile(r"(?<!conmon)[/:-]([0-9a-f]{64})(?:\.scope)?(?=/|$)", re.MULTILINE)
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
_STEP_TITLE = re.compile(rb"slurmstepd: \[(\d+)\.")
_MAX_ANCESTORS = 32


def workload(cgroup: str, process: Path) -> dict[str, str | None]:
    """Where runtimes nest, the innermost counts."""
    containers, pods = _CONTAINER.findall(cgroup), _POD.findall(cgroup)
    job_id = None
    if job := _JOB.search(cgroup):
        job_id = job[1]
    elif sluid := _SLUID.search(cgroup):
        job_id = _job_of_step_daemon(process) or sluid[1]
    return {
        "job_id": job_id,
        "container": containers[-1][:12] if containers else None,
        "pod": pods[-1].replace("_", "-") if pods else None,
    }


def stat_fields(process: Path) -> tuple[str, list[str]]:
    """The name in /proc/PID/stat, which may hold anything, and the fields after it."""
    with open(f"{process}/stat", "rb", buffering=0) as file:
        before, _, after = file.read(4096).decode(errors="replace").rpartition(")")
    return before.partition("(")[2], after.split()


def _job_of_step_daemon(process: Path) -> str | None:
    """From Slurm 26.05 the cgroup lacks the job id, but an ancestor has it in its title."""
    try:
        for _ in range(_MAX_ANCESTORS):
            process = process.with_name(stat_fields(process)[1][1])
            if title := _STEP_TITLE.match((process / "cmdline").read_bytes()):
                return title[1].decode()
    except (OSError, IndexError):
        pass
    return None
