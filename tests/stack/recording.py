"""Recordings of made-up hosts, through the product's own ledger and encoder."""

from gpumon.accounting.holders import by_owner
from gpumon.accounting.ledger import Ledger
from gpumon.health.states import StateStage
from gpumon.model.catalogue import AGENT, CATALOGUE, EVENT, GPU, HOST, MIG, NETWORK, PID
from gpumon.model.metric import LEDGER
from gpumon.model.periods import SECOND
from gpumon.model.points import Labels, Point, make_tags, valid_fields
from gpumon.model.xids import xid_event
from gpumon.sampling.pipeline import Sample
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.storage.influx.lines import Encoder

START = 1_767_225_600  # the first second of 2026
MINUTE, GIB = 60, 2**30


def point(measurement, tags=(), **fields):
    return Point(measurement, tags, valid_fields(measurement, fields), 0)


def everything(measurement):
    """The least valid value of each field that a source can give."""
    rows = [row for row in CATALOGUE[measurement].values() if row.written != LEDGER]
    return {
        row.name: "text" if row.type is str else max(row.low, 0)
        for row in rows
        if row.name not in ("gpu_state", "claimed_since_seconds", "waiting_runs")
    }


def gpu_tags(host, index):
    return make_tags({"gpu": index, "uuid": f"GPU-{host}-{index}", "model": "H100, test"})


def gpu(host, index, watts=50, utilization=0, users=(), **more):
    """A GPU's point, and one for each of its users."""
    tags = gpu_tags(host, index)
    fields = {"up": 1, "power_watts": watts, "utilization_percent": utilization}
    fields |= {"processes": len(users), "energy_joules": None, "throttle_thermal": 0}
    fields |= {"memory_used_bytes": len(users) * GIB, "temperature_celsius": 40}
    use = {"utilization_percent": utilization, "memory_used_bytes": GIB, "cpu_percent": 100}
    return [
        point(GPU, tags, **(more.pop("base", {}) | fields | more)),
        *(
            point(
                PID,
                tags + make_tags({"user": user, "command": "python a.py", "job_id": len(user)}),
                **use | {"pid": 100 + number, "host_memory_bytes": GIB},
            )
            for number, user in enumerate(users)
        ),
    ]


def down(host, index):
    return [point(GPU, gpu_tags(host, index), up=0, health=2, health_reason="lost")]


def agent(points, **more):
    ups = [each.fields["up"] for each in points if each.measurement == GPU]
    counts = {"driver_up": 1, "gpus_up": ups.count(1), "gpus_down": ups.count(0)}
    return point(AGENT, **everything(AGENT) | counts | more)


def record(series, host, sample, seconds, step):
    """Lines for `sample(second)`, from second 0 to `seconds`. An empty sample is an outage."""
    encoder, ledger = Encoder(Labels(series, (("host", host),))), Ledger(step)
    for second in range(0, seconds + 1, step):
        tick = Tick((START + second) * SECOND, second, Depth.FULL)
        points = [each._replace(time_ns=tick.time_ns) for each in sample(second)]
        present, departed, _ = ledger.book(tick, by_owner(points))
        for each in StateStage().process(Sample(tick, present)).points + departed:
            yield encoder.line(each).rstrip("\n")


# The fleet: half an hour of three hosts, with GPUs in every state at its end.
SERIES, LENGTH, STEP = "lab gpus-1", 30 * MINUTE, 10
END = START + LENGTH
OUTAGE = range(10 * MINUTE + STEP, 15 * MINUTE)  # of node1
LOST_AT, SILENT_AFTER, HOT_FROM = LENGTH - 20, 20 * MINUTE, 25 * MINUTE
FULL = {"base": everything(GPU)}


def _event(kind, tags=()):
    return point(EVENT, (*tags, ("kind", kind)), code=0, message=f"A {kind}.")


def _node1(second):
    if second in OUTAGE:
        return []
    hot = {"throttle_thermal": 1, "health": 1, "health_reason": "thermal throttling"}
    points = [
        *gpu("a", 0, 400, 90, ["vision"], **FULL, **(hot if second >= HOT_FROM else {})),
        *gpu("a", 1, 100, 0, ["student"], **FULL),
        *gpu("a", 2, **FULL),
        *(gpu("a", 3, 300, 80, ["vision"], **FULL) if second < LOST_AT else down("a", 3)),
    ]
    if second == LOST_AT:
        points += [xid_event(79, gpu_tags("a", 3)), _event("gpu_lost", gpu_tags("a", 3))]
    if second == 3 * MINUTE:
        job = {"job_id": "7", "duration_seconds": 180, "run_utilization_percent": 45}
        job |= {"run_energy_joules": 1_800_000, "verdict": "starved"}
        job["job_has_parts"] = None  # as release 0.2 stored it
        points.append(point(EVENT, (("kind", "job_end"),), **everything(EVENT) | job))
    if second == 4 * MINUTE:
        job = {"job_id": "8", "job_has_parts": 1}
        points.append(point(EVENT, (("kind", "job_end"),), **everything(EVENT) | job))
    if second in (MINUTE, 2 * MINUTE):
        points.append(_event("run_start" if second == MINUTE else "run_end"))
    return [*points, agent(points, spool_bytes=1000, dropped_points=3)]


def _node2(second):
    faulty = {"health": 2, "health_reason": "needs a reset", "ecc_uncorrected_errors": 2}
    points = [
        *gpu("b", 0, 500, 70, ["vision", "speech"], **FULL),
        *gpu("b", 1, 200, None, ["speech"], **FULL),  # under MIG there is no utilization
        point(MIG, (*gpu_tags("b", 1), ("mig_instance", "1")), **everything(MIG)),
        *gpu("b", 2, 60, processes=None, **FULL),
        *gpu("b", 3, 70, **FULL, **faulty),
    ]
    if second == 5 * MINUTE:
        points.append(xid_event(31, gpu_tags("b", 0)))
    return [*points, agent(points, spool_bytes=500)]


def _node3(second):
    points = [*gpu("c", 0, **FULL), *gpu("c", 1, energy_joules=50 * second, **FULL)]
    return [*points, agent(points)] if second <= SILENT_AFTER else []


def fleet():
    lines = []
    for host, sample in {"node1": _node1, "node1.b": _node2, "node3": _node3}.items():

        def with_host(second, sample=sample):
            points = sample(second)
            port = point(NETWORK, (("rdma_port", "mlx5_0:1"),), **everything(NETWORK))
            return points and [*points, point(HOST, **everything(HOST)), port]

        lines += record(SERIES, host, with_host, LENGTH, STEP)
    return lines


STATES = {
    "Free": 1,
    "Busy": 3,
    "Held but idle": 1,
    "Faulty": 1,
    "Down": 1,
    "Silent": 2,
    "MIG or unknown": 1,
}
WATTS = 400 + 100 + 50 + 500 + 200 + 60 + 70
USES = {
    "GPU-a-0": 1,
    "GPU-a-1": 2,
    "GPU-a-2": 0,
    "GPU-b-0": 1,
    "GPU-b-1": 1,
    "GPU-b-2": 4,
    "GPU-b-3": 5,
}
