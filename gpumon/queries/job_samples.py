"""The stored readings of one job's GPUs and hosts, in even steps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from gpumon.model.catalogue import GPU, HOST, MIG, PROCESS, TAGS
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Point
from gpumon.queries import agents
from gpumon.queries.job_amounts import LEDGER_FIELDS
from gpumon.queries.jobs import ENDED, JobPart
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.storage.reader import Reader, Reduce

MAX_BUCKETS, MAX_SAMPLES = 1500, 20_000  # for one GPU, and for all
_MEANS = (
    *("utilization_percent", "memory_utilization_percent", "sm_active_percent", "power_watts"),
    *("encoder_utilization_percent", "decoder_utilization_percent", "tensor_active_percent"),
    *("memory_free_bytes", "power_limit_watts", "sm_clock_mhz", "temperature_celsius"),
    *("throttle_power_cap", "throttle_thermal", "throttle_hardware_slowdown"),
    *(f"{bus}_{way}_bytes_per_second" for bus in ("pcie", "nvlink") for way in ("tx", "rx")),
)
_PEAKS = ("memory_used_bytes", "sm_clock_max_mhz", "energy_joules", "health")
# Each MIG instance has its own, and the board's are not its job's.
_OF_INSTANCES = (
    *("sm_active_percent", "tensor_active_percent"),
    *("memory_used_bytes", "memory_free_bytes", "memory_total_bytes"),
)


def _each(function: Literal["sum", "mean", "max"], *names: str) -> dict[str, Reduce]:
    return {name: Reduce(function, name) for name in names}


_PRESENCE = _each("max", "up", "processes", "memory_total_bytes", "mig_enabled", "energy_estimated")
_WANTED = {
    GPU: _PRESENCE | _each("mean", *_MEANS) | _each("max", *_PEAKS),
    MIG: _each("mean", *_OF_INSTANCES),
    PROCESS: _each("mean", "utilization_percent", "cpu_percent", "cpu_load_percent")
    | _each("max", "memory_used_bytes", "processes", "job_rank")
    | _each("sum", *LEDGER_FIELDS),
    HOST: _each("mean", "cpu_percent", "cpu_iowait_percent"),
}


def step_of(reader: Reader, parts: Sequence[JobPart], period: Period) -> int:
    first = reader.where({"host": [parts[0].host]})
    counts = first.reduce(GPU, {"samples": Reduce("count", "up")}, period, ["gpu"])
    samples = max((point.fields["samples"] for point in counts), default=0)
    spacing = 0.9 * period.seconds / samples if samples else 0  # a step must have a sample
    gpus = sum(len(part.gpus.split(",")) for part in parts)
    buckets = max(50, min(MAX_BUCKETS, MAX_SAMPLES // gpus))
    least = max(FULL_INTERVAL, spacing, agents.longest_interval(first, period))
    return agents.step_for(reader, period, buckets, least)


def own_time(reader: Reader, parts: Sequence[JobPart], period: Period, step_ns: int) -> Period:
    """The part of a job's period whose readings are not mixed with what came before or after."""
    start_ns, end_ns = period
    last = max(parts, key=lambda part: part.end_ns)
    # It left some time before the full sample that ends it. Longer steps hardly show that.
    if last.state == ENDED and not last.run and step_ns <= FULL_INTERVAL * SECOND:
        end_ns = end_ns - step_ns if end_ns - start_ns > 2 * step_ns else start_ns
    start_ns += -start_ns % (reader.bucket_ns(start_ns) or 1)
    end_ns -= end_ns % (reader.bucket_ns(end_ns) or 1)
    return Period(start_ns, max(start_ns, end_ns))


def read_samples(
    reader: Reader, parts: Sequence[JobPart], period: Period, step_ns: int
) -> dict[int, list[Point]]:
    """By time. The tag `host` is there only if the job has several."""
    for source in reader.with_own_history():
        points = {
            (point.time_ns, point.measurement, point.tags): point
            for point in _points(source, parts, period, step_ns)
        }
        if any(point.measurement == GPU for point in points.values()):
            samples = defaultdict(list)
            for point in points.values():
                samples[point.time_ns].append(point)
            return dict(sorted(samples.items()))
    return {}


def _points(reader: Reader, parts: Sequence[JobPart], period: Period, step_ns: int) -> list[Point]:
    """Each GPU comes bare for the whole period, then again with the readings that are the job's."""
    gpus: defaultdict[str, set[str]] = defaultdict(set)
    for part in parts:
        gpus[part.host] |= set(part.gpus.split(","))
    by_host = ["host"] if len(gpus) > 1 else []
    own = own_time(reader, parts, period, step_ns)
    start_ns = period.start_ns - period.start_ns % (reader.bucket_ns(period.start_ns) or 1)
    whole = period._replace(start_ns=start_ns)
    hosts = reader.where({"host": list(gpus)})
    boards = hosts.where({"gpu": set().union(*gpus.values())})

    def read(measurement: str, wanted: Mapping[str, Reduce], span: Period) -> list[Point]:
        view, by = hosts if measurement == HOST else boards, [*by_host, *TAGS[measurement]]
        found = view.reduce(measurement, wanted, span, by, step_ns) if span.seconds else []
        if measurement == HOST or not by_host:
            return found
        return [point for point in found if point.tag("gpu") in gpus[point.tag("host") or ""]]

    points = read(GPU, _PRESENCE, whole) + read(GPU, _WANTED[GPU], own)
    points += read(PROCESS, _WANTED[PROCESS], whole) + read(HOST, _WANTED[HOST], own)
    if not any(point.fields.get("mig_enabled") for point in points):
        return points
    holders = boards.newest(PROCESS, ["mig_instances"], whole, [*by_host, *TAGS[PROCESS]])
    return _by_instance(points, holders) + read(MIG, _WANTED[MIG], own)


def _by_instance(points: list[Point], holders: list[Point]) -> list[Point]:
    """Gives each owner its instance, which is text, and so in no reduction or roll-up."""
    instances = {holder.tags: holder.fields for holder in holders}
    for point in points:
        if point.measurement == PROCESS:
            point.fields.update(instances.get(point.tags, {}))
        elif point.fields.get("mig_enabled"):
            for name in _OF_INSTANCES:
                point.fields.pop(name, None)
    return points
