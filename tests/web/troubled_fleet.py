"""Stores the cases that the Host, Health and Board pages must get right."""

import time

from gpumon.model.catalogue import BOARD, PRESENCE
from gpumon.model.periods import DAY, HOUR, SECOND
from gpumon.model.points import Point, make_tags
from gpumon.queries.presence import retirement
from tests.stores import agent, gpu_tags, happening, holder
from tests.web.client import board

SERIALS = {"node1": "1650001", "node8": "1650008", "node9": "1650009"}


def write_change_of_hands(store, change_ns):
    """GPU 0 goes from vision to speech at `change_ns`. An Xid hits each of them, 6 s from it."""
    points = []
    for second in range(-298, 300, 5):
        time_ns = change_ns + second * SECOND
        points += [board(time_ns, 0, 30), agent(time_ns, 5)]
        if second == 2:  # this sample books 3 s to the one who has left, and 2 s to the other
            left = holder(time_ns, owner={"job_id": "1"})._replace(fields={"held_seconds": 3.0})
            points += [left, holder(time_ns, 0, "speech", {"job_id": "2"}, held_seconds=2)]
        else:
            user, job = ("vision", "1") if second < 0 else ("speech", "2")
            points.append(holder(time_ns, 0, user, {"job_id": job}, held_seconds=5))
    for second, user, job in ((-6, "vision", "1"), (6, "speech", "2")):
        held = {"fault_holders": f"{user} (train)", "fault_jobs": job, "fault_holder_count": 1}
        points.append(happening(change_ns + second * SECOND, "xid", 0, "Xid 31.", 31, **held))
    store.write(points)


def write_troubled_fleet(store):
    """node1 had Xid 79 three days ago, and 130 changes since. node9 is silent, node8 retired."""
    now_ns = time.time_ns() // SECOND * SECOND - 11 * SECOND
    fault_ns = now_ns - 3 * DAY
    points = [
        happening(fault_ns, "xid", 1, "Xid 79: fallen off the bus.", 79, health=2),
        happening(fault_ns + SECOND, "gpu_lost", 1, "GPU 1 is lost.", 15, fault_holder_count=0),
        happening(fault_ns + HOUR, "gpu_recovered", 1, "GPU 1 answers again."),
        Point(BOARD, gpu_tags(1), _identity("node1"), now_ns),
        *(board(now_ns, 0), board(now_ns, 1), agent(now_ns, 120)),
    ]
    for number in range(130):
        time_ns, text = now_ns - (number + 1) * 600 * SECOND, f"Change {number}."
        points.append(happening(time_ns, "health_changed", 0, text, number % 2))
    store.write(points)
    for host, seen_ns in (("node9", now_ns - 5 * DAY), ("node8", now_ns - 9 * DAY)):
        tags = make_tags({"gpu": 0, "uuid": f"GPU-ab{host[-1]}", "model": "NVIDIA H100"})
        own = [board(seen_ns, 0)._replace(tags=tags), Point(BOARD, tags, _identity(host), seen_ns)]
        own.append(Point(PRESENCE, (), {"presence_seen_seconds": seen_ns / SECOND}, seen_ns))
        store.write([*own, agent(seen_ns)], host=host)
    store.write([retirement(now_ns - DAY)], host="node8")
    return now_ns


def _identity(host):
    return {"serial_number": SERIALS[host], "driver_version": "580.1"}
