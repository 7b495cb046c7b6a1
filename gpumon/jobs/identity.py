"""Which job a holder belongs to."""

from typing import NamedTuple

from gpumon.model.points import Point

SCHEDULER, RUN, POD, CONTAINER, PROGRAM = "scheduler", "run", "pod", "container", "program"
ID_LENGTH = 12


class JobKey(NamedTuple):
    kind: str
    name: str  # its ID; for a program, the command
    user: str


def job_key(holder: Point) -> JobKey:
    tags = dict(holder.tags)
    ids = {
        SCHEDULER: tags.get("job_id"),
        RUN: holder.fields.get("run_id"),
        POD: short_pod(tags.get("pod", "")),
        CONTAINER: tags.get("container"),
    }
    kind = next((kind for kind in ids if ids[kind]), PROGRAM)
    return JobKey(kind, ids.get(kind) or tags.get("command", ""), tags.get("user", ""))


def short_pod(uid: str) -> str:
    return uid.replace("-", "")[:ID_LENGTH]
