"""Labs whose truth is known. Their readings go through the daemon's own stages."""

from collections import defaultdict
from typing import NamedTuple

from gpumon.demo.simulation import simulated_pipeline
from gpumon.model.catalogue import GPU, MIG, PID, RAW
from gpumon.model.exposition import SINCE, TOTALS
from gpumon.model.formats import GIB
from gpumon.model.periods import Period
from gpumon.model.points import Point, make_tags, valid_fields
from gpumon.outputs.prometheus.totals import RunningTotals
from gpumon.queries.demand import read_demand
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from tests.stores import at

INTERVAL, HOURS = 1200, 120  # hour 0 begins on a Thursday, at midnight in UTC
H100, L4 = "NVIDIA H100", "NVIDIA L4"
SIZES = {H100: 80 * GIB, L4: 24 * GIB}
FREE, DOWN = {}, {"up": 0}
DRAINED, CLAIMED = {"drained_since_seconds": at(0) / 1e9}, {"claimed_since_seconds": at(0) / 1e9}
FAULTY = {"remap_failed": 1}


class Job(NamedTuple):
    id: str = "1"
    use: int = 90
    gib: int = 30
    launched_hour: float = 0
    queued_seconds: float | None = None
    waited_seconds: float | None = None


class Split(NamedTuple):
    """A GPU in MIG mode, with seven instances."""

    held: int


BUSY, IDLE = Job("busy"), Job("idle", use=0)


def record(uses_at, hours=range(HOURS), host="node1", models=(H100,) * 4):
    """Returns what a daemon stores. `uses_at` gets the hour, and gives what each GPU does."""
    pipeline, stored = simulated_pipeline(INTERVAL), []
    seconds = [hour * 3600 + offset for hour in hours for offset in range(0, 3600, INTERVAL)]
    for second in [seconds[0] - INTERVAL, *seconds]:
        points = []
        for index, use in enumerate(uses_at(max(second, seconds[0]) / 3600)):
            uuid = f"GPU-{host}-{index}-{models[index][-2:]}"
            tags = make_tags({"gpu": index, "uuid": uuid, "model": models[index]})
            for measurement, more, fields in _readings(use, SIZES[models[index]], index):
                own = tags + make_tags(more)
                points.append(
                    Point(measurement, own, valid_fields(measurement, fields), at(second))
                )
        sample = pipeline.process(Tick(at(second), second, Depth.FULL), points)
        assert not sample.failed_stages
        stored += [*sample.points, *sample.past]
    stored += pipeline.finish()
    pipeline.close()
    return stored


def _readings(use, size, index):
    board = {"up": 1, "memory_total_bytes": size, "memory_used_bytes": 0, "processes": 0}
    if isinstance(use, Job):
        load = {"utilization_percent": use.use, "memory_used_bytes": use.gib * GIB}
        yield GPU, {}, board | load | {"processes": 1}
        facts = {"job_queued_seconds": use.queued_seconds, "job_waited_seconds": use.waited_seconds}
        facts |= {"pid": 10 + index, "job_launched_seconds": at(3600 * use.launched_hour) / 1e9}
        yield PID, {"user": "vision", "command": "train", "job_id": use.id}, load | facts
    elif isinstance(use, Split):
        yield GPU, {}, board | {"mig_enabled": 1, "processes": use.held}
        for number in range(7):
            instance = {"mig_board_percent": 100 / 8, "processes": int(number < use.held)}
            yield MIG, {"mig_instance": number}, instance
            if number < use.held:
                owner = {"user": "speech", "command": "serve", "job_id": f"m{index}-{number}"}
                yield PID, owner, {"pid": 99, "mig_instance": number, "memory_used_bytes": GIB}
    else:
        yield GPU, {}, use if use is DOWN else board | {"utilization_percent": 0} | use


def only_sums(points):
    """Leaves what outlasts the raw points."""
    return [point for point in points if point.measurement not in RAW]


def as_earlier_release(points):
    later = ("demand_", "out_of_service_", "cause_")
    return [
        point._replace(fields={n: v for n, v in point.fields.items() if not n.startswith(later)})
        for point in points
    ]


def scrapes(points):
    """Yields the lines that a scraper would have of these points' GPUs."""
    by_gpu = defaultdict(RunningTotals)  # one would forget a GPU between two of these samples
    for point in (point for point in points if point.measurement == GPU):
        (totals := by_gpu[point.tags]).add(point.time_ns, [point])
        values = {n: point.fields[n] for n in ("up", "utilization_percent")}
        labels = ",".join(f'{key}="{value}"' for key, value in (("host", "node1"), *point.tags))
        lines = [f"{name}{{{labels}}} {value}" for name, value in values.items()]
        if total := totals.booked.get((GPU, point.tags)):
            labels += f',{SINCE}="{at(0) // 10**9}"'
            lines += [f"{TOTALS[GPU][n]}{{{labels}}} {v}" for n, v in total.amounts.items()]
        yield from (f"gpu_measurements_{line} {point.time_ns // 10**6}" for line in lines)


def demand_of(store, hours=range(HOURS), selection=None):
    with store.reader() as reader:
        return read_demand(reader, Period(at(3600 * hours.start), at(3600 * hours.stop)), selection)
