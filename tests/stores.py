"""Puts made-up points into either store, through the product's own writers."""

import contextlib
import itertools
import time
import uuid
from typing import NamedTuple

from gpumon.config.settings import load_settings
from gpumon.model.catalogue import AGENT, EVENT, GPU, PROCESS
from gpumon.model.periods import SECOND
from gpumon.model.points import Point, make_tags, valid_fields
from gpumon.storage.choice import open_reader
from gpumon.storage.influx.delivery import Delivery
from gpumon.storage.influx.lines import Encoder
from gpumon.storage.influx.server import Server
from gpumon.storage.promql.victoria import SETTLE_NS
from gpumon.storage.sqlite.writer import HistoryWriter
from tests.servers import InfluxServer, VictoriaServer
from tests.support import wait_for

START_NS = 1_767_225_600 * SECOND  # 2026-01-01 00:00 UTC

_numbers = itertools.count()


class OwnServer(NamedTuple):
    """One that was started outside the tests."""

    url: str
    username: str
    password: str


class Store:
    """The local history in `folder`, or a new database on `server`."""

    def __init__(self, folder, server=None):
        self.server = server
        self.options = {"state_dir": folder}
        if server:
            self.options |= {"host": server.url, "database": f"stored{next(_numbers)}"}
            self.options |= {"username": server.username, "password": server.password}
        if isinstance(server, OwnServer):  # InfluxDB 3 Core holds five databases
            self.options |= {"database": "gpumon_tests", "series_name": f"s{uuid.uuid4().hex}"}
        self.arguments = [f"--{name}={value}" for name, value in self.options.items()]
        if isinstance(server, InfluxServer):
            server.query(f"CREATE DATABASE {self.options['database']}")
        elif server:  # it creates the database
            self.write([happening(START_NS, "clock_step")], series_name="first")

    def doctors_settings(self):
        """The tests' VictoriaMetrics ignores logins, and doctor objects to giving it one."""
        no_login = {"username": None, "password": None}
        return load_settings(
            self.options | (no_login if isinstance(self.server, VictoriaServer) else {})
        )

    def write(self, points, host="node1", tags=None, **options):
        settings = load_settings(self.options | options | {"hostname": host}, tags or {})
        if not self.server:
            history = HistoryWriter(settings.state_folder, settings.labels, None)
            history.store(list(points))
            history.close(0)
            return
        points = list(points)
        lines = [line.encode() for line in map(Encoder(settings.labels).line, points)]
        with contextlib.closing(Server(settings.endpoint, timeout=60)) as server:
            assert Delivery(server, None, None).send(lines, None) == len(lines)
        self.settle(max((point.time_ns for point in points), default=0))

    def settle(self, newest_ns):
        """Waits until readers see what was written up to then."""
        if isinstance(self.server, VictoriaServer):
            self.server.flush()
            visible_ns = min(time.time_ns(), newest_ns) + SETTLE_NS
            wait_for(lambda: time.time_ns() > visible_ns)

    def tidy(self, now_ns, limit=10**12):
        settings = load_settings(self.options)
        history = HistoryWriter(settings.state_folder, settings.labels, limit)
        history.tidy(now_ns)
        history.close(0)

    def reader(self, host=None, **options):
        return contextlib.closing(open_reader(load_settings(self.options | options), host))


def at(seconds):
    return START_NS + round(seconds * SECOND)


def gpu_tags(index):
    return make_tags({"gpu": index, "uuid": f"GPU-{index}", "model": "NVIDIA H100"})


def gpu(time_ns, index=0, **fields):
    return Point(GPU, gpu_tags(index), valid_fields(GPU, {"up": 1} | fields), time_ns)


def holder(time_ns, index=0, user="vision", owner=None, **fields):
    tags = gpu_tags(index) + make_tags({"user": user, "command": "train"} | (owner or {}))
    return Point(PROCESS, tags, valid_fields(PROCESS, {"processes": 1} | fields), time_ns)


def agent(time_ns, interval=1.0):
    fields = valid_fields(AGENT, {"driver_up": 1, "polling_interval_seconds": interval})
    return Point(AGENT, (), fields, time_ns)


def happening(time_ns, kind, index=None, message="Something happened.", code=0, **fields):
    tags = (*(() if index is None else gpu_tags(index)), ("kind", kind))
    fields = valid_fields(EVENT, {"code": code, "message": message} | fields)
    return Point(EVENT, tags, fields, time_ns)


def held_hour(time_ns, index=0, user="vision", owner=None):
    """An hour at 100 W, as one ledger entry."""
    sums = {"energy_delta_joules": 360_000, "utilization_percent": 80, "memory_used_bytes": 2**30}
    rest = {"unheld_seconds": 0, "unheld_energy_delta_joules": 0}
    return [
        gpu(time_ns, index, interval_seconds=3600, **rest, **sums),
        holder(time_ns, index, user, owner, held_seconds=3600, idle_seconds=900, **sums),
    ]
