"""Hosts whose jobs do known things at known times, recorded by the daemon's own stages."""

from typing import NamedTuple

from gpumon.accounting.cause_stage import CauseStage
from gpumon.accounting.prices import Prices
from gpumon.accounting.rollup_stage import RollupStage
from gpumon.accounting.stages import HolderStage, LedgerStage
from gpumon.config.settings import load_settings
from gpumon.health.states import StateStage
from gpumon.jobs.stage import JobStage
from gpumon.model.catalogue import EVENT, GPU, PID
from gpumon.model.errors import PartErrors
from gpumon.model.periods import MILLISECOND, Period
from gpumon.model.points import Point, make_tags, valid_fields
from gpumon.queries.report import build_report
from gpumon.queries.selection import Selection
from gpumon.sampling.pipeline import Pipeline
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.storage.ownerless import OwnerlessReader
from tests.stores import at, happening

STEP = 60
DAY_1 = Period(at(0), at(86_400))
PRICES = Prices(kwh=0.5, gpu_hour=2)
UNHELD_WATTS = 50
# The utilization, the memory's utilization, the power and the CPU's load.
WORKS, SPINS, IDLES, STARVES = (95, 40, 600, 5), (100, 0, 120, 5), (0, 0, 80, 0), (25, 10, 200, 100)
MAY_SPIN, UNREADABLE = (100, 0, 400, 5), (None, None, 300, 5)


class Phase(NamedTuple):
    """What a job does on one GPU from one minute to another."""

    job: str
    minutes: tuple[int, int]
    does: tuple
    gpu: int = 0
    user: str = "vision"
    command: str = "python train.py"
    fields: dict = {}  # noqa: RUF012


def _readings(host, index, phase, board, time_ns):
    tags = make_tags({"gpu": index, "uuid": f"GPU-{host}-{index}", "model": "NVIDIA H100"})
    use, traffic, watts, load = phase.does if phase else (0, 0, UNHELD_WATTS, 0)
    fields = {"up": 1, "health": 0, "processes": int(bool(phase)), "power_limit_watts": 700}
    fields |= {"utilization_percent": use, "memory_utilization_percent": traffic}
    yield Point(GPU, tags, valid_fields(GPU, fields | {"power_watts": watts} | board), time_ns)
    if phase:
        owner = {"user": phase.user, "command": phase.command}
        own = {"pid": 100 + index, "utilization_percent": use, "memory_used_bytes": 2**30}
        own |= {"cpu_load_percent": load, **phase.fields}
        if phase.job.isdecimal():
            owner["job_id"] = phase.job
        else:
            own["run_id"] = phase.job
        yield Point(PID, tags + make_tags(owner), valid_fields(PID, own), time_ns)


def recording(phases, minutes, host="node1", gpus=1, boards=None, no_owners=False, is_old=False):
    """Returns the stored points. `boards` gives more fields for a GPU's index and a minute.

    The minute of a phase's start is its first, and that of its end is the first after it. An old
    recording has no causes.
    """
    errors, settings = PartErrors(), load_settings({"hostname": host, "polling_interval": STEP})
    stages = [HolderStage(no_owners, not no_owners), LedgerStage(STEP), StateStage()]
    stages += [] if no_owners else [JobStage(settings, None)]
    stages += [] if is_old else [CauseStage(not no_owners)]
    pipeline, points = Pipeline([*stages, RollupStage()], errors), []
    for minute in range(minutes[0] - 1, minutes[1]):
        tick, readings = Tick(at(60 * minute + 30), 60 * minute, Depth.FULL), []
        for index in range(gpus):
            own = (p for p in phases if p.gpu == index and minute in range(*p.minutes))
            board = boards(index, minute) if boards else {}
            readings += _readings(host, index, next(own, None), board, tick.time_ns)
        sample = pipeline.process(tick, readings)
        points += [
            point._replace(time_ns=tick.time_ns + number * MILLISECOND)
            if point.measurement == EVENT and point.tag("kind") != "job_end"
            else point
            for number, point in enumerate([*sample.points, *sample.past])
        ]
    points += pipeline.finish()
    assert not errors.count, errors.last
    if is_old:
        points = [
            p._replace(fields={n: v for n, v in p.fields.items() if "cause_" not in n})
            for p in points
        ]
    return points


def run_end(run_id, minutes, status, **fields):
    fields |= {"run_id": run_id, "job_id": run_id, "job_kind": "run", "job_gpus": "0"}
    seconds = 60 * (minutes[1] - minutes[0])
    time_ns = at(60 * minutes[1]) + hash(run_id) % 1000 * MILLISECOND
    return happening(time_ns, "run_end", code=status, duration_seconds=seconds, **fields)


def report(store, by="user", period=DAY_1, every=None, hides_owners=False, job=None, **where):
    with store.reader() as reader:
        reader = OwnerlessReader(reader) if hides_owners else reader
        selection = Selection({tag: [value] for tag, value in where.items()}, job)
        return build_report(reader, period, by, PRICES, selection=selection, every=every)


def minutes_of(totals):
    """Returns the GPU-minutes of each cause that has any."""
    return {c.value: round(60 * each.gpu_hours, 3) for c, each in totals.items() if each.gpu_hours}


def between(start_minute, end_minute):
    return Period(at(60 * start_minute), at(60 * end_minute))
