"""Asks a server on loopback, and fills a store with a small fleet for it."""

import base64
import contextlib
import http.client
import io
import json
import time
import zipfile
from typing import NamedTuple

from gpumon.config.settings import load_settings
from gpumon.model.catalogue import MIG
from gpumon.model.periods import SECOND
from gpumon.model.points import Point
from gpumon.web.query_service import QueryService
from gpumon.web.server import application
from tests.stores import agent, gpu, gpu_tags, happening, holder
from tests.support import free_port

GIB = 2**30
HOSTILE = '<img src=x onerror=alert(1)>"&{{7*7}}'


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def get(port, path, method="GET", password=None, tls=None, **headers):
    if password is not None:
        headers["Authorization"] = "Basic " + base64.b64encode(f"any:{password}".encode()).decode()
    if tls:
        server = http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=tls)
    else:
        server = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    with contextlib.closing(server):
        server.request(method, path, headers=headers)
        reply = server.getresponse()
        encoding = "latin-1" if "spreadsheet" in reply.getheader("Content-Type", "") else "utf-8"
        return Reply(reply.status, dict(reply.getheaders()), reply.read().decode(encoding))


def client_of(store, **options):
    """Returns a client of the pages that run in this process."""
    return application(QueryService(load_settings(store.options | options))).test_client()


def serve(gpumon, *options, env=None):
    port = free_port()
    running = gpumon.start("serve", port, *options, env=env)
    running.wait_for_output("The pages are at", timeout=120)
    running.port = port
    return running


def board(time_ns, index, used_gib=0, **fields):
    memory = {"memory_total_bytes": 80 * GIB, "memory_used_bytes": used_gib * GIB}
    usual = {"health": 0, "processes": int(used_gib > 0), "utilization_percent": 0}
    ledger = {"interval_seconds": 5, "unheld_seconds": 0 if used_gib else 5}
    return gpu(time_ns, index, **memory | usual | ledger | fields)


def write_fleet(store):
    """node1: GPU 0 is free, 1 is busy and hot, 2 is faulty, 3 has MIG. node9 is silent.

    Its long polling interval keeps node1 from counting as silent while a test runs.
    """
    now_ns = time.time_ns() // SECOND * SECOND
    reason = {"health": 2, "health_reason": "Xid 48, an ECC error: reset the GPU"}
    owner = {"command": HOSTILE, "job_id": "77"}
    job = {"job_id": "77", "job_kind": "scheduler", "user": "vision", "command": HOSTILE}
    job |= {"job_gpus": "1", "duration_seconds": 595, "job_held_seconds": 600, "verdict": "idle"}
    points = [
        happening(now_ns - 300 * SECOND, "xid", 2, "Xid 48: an ECC error.", 48, health=2),
        happening(now_ns - 200 * SECOND, "job_hang", None, f"{HOSTILE} of vision seems to hang."),
        happening(now_ns + 1, "job_end", **job),
        happening(now_ns + 2, "run_end", None, "A script of vision ended.", run_id="r1"),
    ]
    for t in range(now_ns - 595 * SECOND, now_ns + 1, 5 * SECOND):
        points += [board(t, 0), board(t, 1, 30, utilization_percent=70, throttle_thermal=1)]
        points += [board(t, 2, **reason), board(t, 3, mig_enabled=1), agent(t, 5)]
        points.append(holder(t, 1, owner=owner, held_seconds=5, memory_used_bytes=30 * GIB))
    instance = {"mig_uuid": "MIG-1", "mig_name": "H100 MIG 1g.10gb", "processes": 0}
    instance |= {"memory_used_bytes": 0, "memory_total_bytes": 10 * GIB}
    points.append(Point(MIG, (*gpu_tags(3), ("mig_instance", "7")), instance, now_ns))
    store.write([*points, agent(now_ns + 50 * SECOND, 60)])
    store.write([agent(now_ns - 7200 * SECOND)], host="node9")
    return now_ns


def text_of(reply):
    """Returns a reply's text, or the texts of its workbook."""
    if not reply.mimetype.endswith(".sheet"):
        return reply.text
    with zipfile.ZipFile(io.BytesIO(reply.data)) as book:
        return book.read("xl/sharedStrings.xml").decode()
