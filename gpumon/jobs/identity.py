"""Decides which job a holder belongs to."""

from typing import NamedTuple

from gpumon.model.points import Point
from gpumon.sources.processes.commands import is_launcher

# The kinds of job. A holder belongs to the first kind for which it has an ID.
SCHEDULER, RUN, POD, CONTAINER, PROGRAM = "scheduler", "run", "pod", "container", "program"
ID_LENGTH = 12
# The ledger's amounts that add up to a job's totals.
SUMS = (
    *("held_seconds", "idle_seconds", "energy_delta_joules"),
    *("utilized_seconds", "utilization_known_seconds"),
)


class JobKey(NamedTuple):
    kind: str
    name: str  # the job's ID, or the command if the kind is PROGRAM
    user: str


def job_key(holder: Point) -> JobKey:
    tags = dict(holder.tags)
    user = tags.get("user", "")
    if job_id := tags.get("job_id"):
        return JobKey(SCHEDULER, job_id, user)
    if run_id := holder.fields.get("run_id", "").partition(",")[0]:
        return JobKey(RUN, run_id, user)
    if pod := short_pod(tags.get("pod", "")):
        return JobKey(POD, pod, user)
    if container := tags.get("container"):
        return JobKey(CONTAINER, container, user)
    return JobKey(PROGRAM, tags.get("command", ""), user)


def by_job(holder: Point) -> dict[JobKey, Point]:
    """Returns each job of a holder, with that job's part of the holder's amounts.

    A user's runs of one command on one GPU are a single holder. Each run gets an equal part.
    """
    key = job_key(holder)
    if key.kind != RUN or len(runs := holder.fields["run_id"].split(",")) == 1:
        return {key: holder}
    fields = holder.fields | {n: holder.fields[n] / len(runs) for n in SUMS if n in holder.fields}
    fields.pop("memory_used_bytes", None)  # it is not known which run uses how much
    return {key._replace(name=run): holder._replace(fields=fields) for run in runs}


def is_in_step(kind: str, command: str, processes: int) -> bool:
    """Returns whether a job's GPUs work on one task, so that they may wait for each other.

    Several processes of a plain program with no launcher may be separate runs. `processes` is the
    largest number of the job's processes on one host.
    """
    return kind != PROGRAM or processes < 2 or is_launcher(command)


def short_pod(uid: str) -> str:
    return uid.replace("-", "")[:ID_LENGTH]
