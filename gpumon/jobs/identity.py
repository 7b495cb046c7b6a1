"""Which job a holder belongs to."""

from typing import NamedTuple

from gpumon.model.points import Point

SCHEDULER, RUN, POD, CONTAINER, PROGRAM = "scheduler", "run", "pod", "container", "program"
ID_LENGTH = 12
SUMS = (
    *("held_seconds", "idle_seconds", "energy_delta_joules"),
    *("utilized_seconds", "utilization_known_seconds"),
)


class JobKey(NamedTuple):
    kind: str
    name: str  # its ID; for a program, the command
    user: str


def job_key(holder: Point) -> JobKey:
    tags = dict(holder.tags)
    ids = {
        SCHEDULER: tags.get("job_id"),
        RUN: holder.fields.get("run_id", "").partition(",")[0],
        POD: short_pod(tags.get("pod", "")),
        CONTAINER: tags.get("container"),
    }
    kind = next((kind for kind in ids if ids[kind]), PROGRAM)
    return JobKey(kind, ids.get(kind) or tags.get("command", ""), tags.get("user", ""))


def by_job(holder: Point) -> dict[JobKey, Point]:
    """Runs of one command on one GPU are one holder. Each gets an equal part of it."""
    key, runs = job_key(holder), holder.fields.get("run_id", "").split(",")
    if key.kind != RUN or len(runs) == 1:
        return {key: holder}
    fields = holder.fields | {n: holder.fields[n] / len(runs) for n in SUMS if n in holder.fields}
    fields.pop("memory_used_bytes", None)  # whose it is cannot be told
    return {key._replace(name=run): holder._replace(fields=fields) for run in runs}


def short_pod(uid: str) -> str:
    return uid.replace("-", "")[:ID_LENGTH]
