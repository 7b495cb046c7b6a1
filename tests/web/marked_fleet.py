"""Stores a fleet in which every name of an owner has a mark, so that a test can search for it."""

import time

from gpumon.model.catalogue import CATALOGUE, JOB, OWNER_TAGS
from gpumon.model.periods import SECOND
from gpumon.model.points import Point, valid_fields
from tests.stores import agent, happening, holder
from tests.web.client import GIB, board

MARK = "marked"
OWNER = {tag: f"{MARK}-{tag}" for tag in OWNER_TAGS}
OTHER_OWNER = {tag: f"{MARK}-other-{tag}" for tag in OWNER_TAGS}
_HOLDER_TEXTS = dict.fromkeys(
    ("run_id", "job_program_id", "job_command", "job_array_id", "pids"), f"{MARK}-text"
)


def write_marked_fleet(store):
    """On node1, GPU 0 is free, and two owners hold the faulty GPU 1. Their jobs seem to hang."""
    now_ns = time.time_ns() // SECOND * SECOND - 11 * SECOND
    job = {tag: value for tag, value in OWNER.items() if tag in CATALOGUE[JOB]}
    job |= {"job_kind": "scheduler", "job_gpus": "1", "duration_seconds": 295}
    job |= {"job_held_seconds": 150, "verdict": MARK}
    kinds = ("job_start", "job_hang", "run_start", "run_end", "job_end")
    points = [
        happening(now_ns - (9 - number) * SECOND, kind, None, f"{MARK} did so.", **job)
        for number, kind in enumerate(kinds)
    ]
    holders = {"fault_jobs": MARK, "fault_holders": MARK, "fault_holder_count": 2}
    points.append(happening(now_ns - 99 * SECOND, "xid", 1, "Xid 48.", 48, health=2, **holders))
    points.append(Point(JOB, (), valid_fields(JOB, job), now_ns - 20 * SECOND))
    held = {"held_seconds": 2.5, "idle_seconds": 1, "energy_delta_joules": 500, **_HOLDER_TEXTS}
    held |= {"hang_since_seconds": now_ns / SECOND - 200}
    faulty = {"health": 2, "health_reason": "Xid 48", "energy_delta_joules": 1000}
    for t in range(now_ns - 295 * SECOND, now_ns + 1, 5 * SECOND):
        points += [board(t, 0), board(t, 1, 30, **faulty)]
        points.append(holder(t, 1, owner=OWNER, memory_used_bytes=20 * GIB, **held))
        points.append(holder(t, 1, owner=OTHER_OWNER, memory_used_bytes=10 * GIB, **held))
    errors = {"dropped_points": 1, "problem_reason": f"A stage failed: KeyError('{MARK}')"}
    points.append(agent(now_ns, 120).with_fields(errors))  # its interval keeps it from being silent
    store.write(points, tags={"rack": "r7"})
    return now_ns
