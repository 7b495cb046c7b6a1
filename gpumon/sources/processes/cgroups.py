"""Finds a process's scheduler's job, container and pod in the text of /proc/PID/cgroup."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from gpumon.sources.system import read_start

_JOB = re.compile(r"/(?:slurm[^/]*/uid_\d+|[^/]*slurmstepd\.scope)/job_(\d+)")
_PBS_OR_LSF_JOB = re.compile(
    r"(?:\.(?:service|slice)/jobid|/pbspro|/torque)/(\d+(?:\[\d+\])?)|/lsf/[^/]+/job\.(\d+(?:\[\d+\])?)"
)
_SLUID = re.compile(r"slurmstepd\.scope/(s[0-9A-HJKMNP-TV-Z]{13})(?:/|$)", re.MULTILINE)
_CONTAINER = re.compile(r"(?<!conmon)[/:-]([0-9a-f]{64})(?:\.scope)?(?=/|$)", re.MULTILINE)
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
_STEP_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")
_MAX_ANCESTORS = 32


def workload(cgroup: str, process: Path) -> dict[str, str | None]:
    """Where runtimes nest, the innermost counts."""
    containers, pods = _CONTAINER.findall(cgroup), _POD.findall(cgroup)
    job_id = None
    if job := _JOB.search(cgroup):
        job_id = job[1]
    elif sluid := _SLUID.search(cgroup):
        job_id = _job_of_step_daemon(process) or sluid[1]
    elif other := _PBS_OR_LSF_JOB.search(cgroup):
        job_id = other[1] or other[2]
    return {
        "job_id": job_id,
        "container": containers[-1][:12] if containers else None,
        "pod": pods[-1].replace("_", "-") if pods else None,
    }


def stat_fields(process: Path | str) -> tuple[str, list[str]]:
    """The name in /proc/PID/stat, which may hold anything, and the fields after it."""
    before, _, after = read_start(f"{process}/stat").decode(errors="replace").rpartition(")")
    return before.partition("(")[2], after.split()


def lineage(process: Path) -> Iterator[tuple[Path, list[str]]]:
    """The process and its ancestors, each with its arguments, as far as they can be read."""
    with contextlib.suppress(OSError, IndexError):
        for _ in range(_MAX_ANCESTORS):
            yield process, (process / "cmdline").read_text("utf-8", "replace").split("\0")
            process = process.with_name(stat_fields(process)[1][1])


def _job_of_step_daemon(process: Path) -> str | None:
    """From Slurm 26.05 the cgroup lacks the job id, but an ancestor has it in its title."""
    titles = (_STEP_TITLE.match(argv[0]) for _, argv in lineage(process))
    return next((title[1] for title in titles if title), None)
