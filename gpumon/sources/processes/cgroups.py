"""Finds a process's batch job, container and pod in the text of /proc/PID/cgroup."""

import re
from pathlib import Path

from gpumon.sources.processes.procfs import lineage

_SLURM_JOB = re.compile(r"/(?:slurm[^/]*/uid_\d+|[^/]*slurmstepd\.scope)/job_(\d+)")
_PBS_OR_LSF_JOB = re.compile(
    r"(?:\.(?:service|slice)/jobid|/pbspro|/torque)/(\d+(?:\[\d+\])?)|/lsf/[^/]+/job\.(\d+(?:\[\d+\])?)"
)
# Older PBS on cgroup v1, where systemd escapes an array's brackets; and PBS on cgroup v2.
_PBS_SLICE = re.compile(r"\.slice/pbs[^/-]*-(\d+)(?:(?:\[|\\x5b)(\d+)(?:\]|\\x5d))?\.[^/]*slice")
_PBS_NUMBERED = re.compile(r"/pbs[^/]*\.service/jobs/(\d+)(?:\.(\d{1,9}))?(?:/|$)", re.MULTILINE)
_SLURM_UNIQUE_ID = re.compile(r"slurmstepd\.scope/(s[0-9A-HJKMNP-TV-Z]{13})(?:/|$)", re.MULTILINE)
_CONTAINER = re.compile(r"(?<!conmon)[/:-]([0-9a-f]{64})(?:\.scope)?(?=/|$)", re.MULTILINE)
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
_STEP_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")
_SCHEDULERS = (_SLURM_JOB, _SLURM_UNIQUE_ID, _PBS_OR_LSF_JOB, _PBS_SLICE, _PBS_NUMBERED)
_PATTERNS = {"job_id": _SCHEDULERS, "pod": (_POD,), "container": (_CONTAINER,)}
# The kubelet puts a pod there only if it requests as much as its limits.
_GUARANTEED_POD = re.compile(r"kubepods[/-]pod[^/]*$")


def workload(
    cgroup: str, process: Path | str, stated_id: str | None = None
) -> dict[str, str | None]:
    """Returns the job, container and pod IDs. Of nested ones, the innermost counts.

    `stated_id` is the job's ID in the environment. A user can forge it, so the cgroup comes first.
    """
    containers, pods = _CONTAINER.findall(cgroup), _POD.findall(cgroup)
    job_id = stated_id
    if job := _SLURM_JOB.search(cgroup):
        job_id = job[1]
    elif unique_id := _SLURM_UNIQUE_ID.search(cgroup):
        job_id = _job_of_step_daemon(process) or unique_id[1]
    elif other := _PBS_OR_LSF_JOB.search(cgroup):
        job_id = other[1] or other[2]
    elif pbs := _PBS_SLICE.search(cgroup):
        job_id = f"{pbs[1]}[{pbs[2]}]" if pbs[2] else pbs[1]
    elif pbs := _PBS_NUMBERED.search(cgroup):
        job_id = _numbered_pbs_job(pbs[1], int(pbs[2] or 1), stated_id)
    return {
        "job_id": job_id,
        "container": containers[-1][:12] if containers else None,
        "pod": pods[-1].replace("_", "-") if pods else None,
    }


def is_made_by_slurm(cgroup: str) -> bool:
    """Returns whether it is a Slurm job's cgroup. Users may name those below their own service."""
    is_named_so = _SLURM_JOB.search(cgroup) or _SLURM_UNIQUE_ID.search(cgroup)
    return bool(is_named_so) and "/user@" not in cgroup


def workload_path(path: str, id_name: str) -> str | None:
    """Cuts a cgroup's path after the folder of its job, pod or container, if it has one."""
    for pattern in _PATTERNS[id_name]:
        if matches := list(pattern.finditer(path)):
            end = path.find("/", matches[-1].end() - 1)
            return path if end < 0 else path[:end]
    return None


def is_reserved(path: str) -> bool:
    """Returns whether the limits of the cgroup at a `workload_path` are kept from other jobs."""
    return path == workload_path(path, "job_id") or bool(_GUARANTEED_POD.search(path))


def _numbered_pbs_job(job: str, number: int, stated_id: str | None) -> str:
    """Number 1 is a plain job, and N is task N-1 of an array. The environment is more exact."""
    if stated_id and stated_id.partition("[")[0] == job:
        return stated_id
    return f"{job}[{number - 1}]" if number > 1 else job


def _job_of_step_daemon(process: Path | str) -> str | None:
    """Returns the job ID in the title of slurmstepd. From Slurm 26.05 on, the cgroup lacks it."""
    titles = (_STEP_TITLE.match(argv[0]) for _, argv in lineage(process))
    return next((title[1] for title in titles if title), None)
