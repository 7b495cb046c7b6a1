"""Reads the stored readings of one job's GPUs and hosts, in steps of equal length."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from gpumon.accounting.holders import HIDDEN
from gpumon.jobs.parts import PartEnding
from gpumon.jobs.readings import RULE_READINGS
from gpumon.model.catalogue import GPU, HOST, MIG, PROCESS, TAGS
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Point, Tags
from gpumon.model.served import FROZEN, MAYBE_FROZEN
from gpumon.model.states import WORK_FIELDS
from gpumon.queries import agents
from gpumon.queries.job_amounts import LEDGER_FIELDS
from gpumon.queries.job_part import JobPart
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.storage.reader import Reader, Reduce

MIN_STEPS, MAX_STEPS = 50, 1500  # for each GPU
MAX_SAMPLES = 20_000  # for all GPUs together
_MEANS = (
    *RULE_READINGS,
    *WORK_FIELDS,
    *("sm_active_percent", "tensor_active_percent", "memory_free_bytes"),
    *("power_watts", "sm_clock_mhz", "temperature_celsius"),
    *("throttle_power_cap", "throttle_thermal", "throttle_hardware_slowdown"),
    *(f"{bus}_{way}_bytes_per_second" for bus in ("pcie", "nvlink") for way in ("tx", "rx")),
)
_PEAKS = (
    *("memory_used_bytes", "sm_clock_max_mhz", "energy_joules", "health"),
    "infrastructure_utilization_percent",
)
_HEALTH_FIELDS = ("health", "health_reason", "health_codes")
# Under MIG, a job gets these readings from its instance and never from the board.
_INSTANCE_READINGS = (
    *("sm_active_percent", "tensor_active_percent"),
    *("memory_used_bytes", "memory_free_bytes", "memory_total_bytes"),
)


def _each(function: Literal["sum", "mean", "max"], *names: str) -> dict[str, Reduce]:
    return {name: Reduce(function, name) for name in names}


_PRESENCE = _each("max", "up", "processes", "memory_total_bytes", "mig_enabled", "energy_estimated")
_WANTED = {
    GPU: _PRESENCE | _each("mean", *_MEANS) | _each("max", *_PEAKS),
    MIG: _each("mean", *_INSTANCE_READINGS),
    PROCESS: _each("mean", *WORK_FIELDS, "cpu_percent", "cpu_load_percent")
    | _each("mean", FROZEN, MAYBE_FROZEN)
    | _each("max", "memory_used_bytes", "processes", "job_rank")
    | _each("sum", *LEDGER_FIELDS),
    HOST: _each("mean", "cpu_percent", "cpu_iowait_percent"),
}


def step_of(reader: Reader, parts: Sequence[JobPart], period: Period) -> int:
    """Returns the length of a step in nanoseconds."""
    host = reader.where({"host": [parts[0].host]})
    counts = host.reduce(GPU, {"samples": Reduce("count", "up")}, period, ["gpu"])
    samples = max((point.fields["samples"] for point in counts), default=0)
    spacing = 0.9 * period.seconds / samples if samples else 0  # each step needs a sample
    gpus = len({(part.host, gpu) for part in parts for gpu in part.gpus.split(",")})
    steps = max(MIN_STEPS, min(MAX_STEPS, MAX_SAMPLES // gpus))
    least = max(FULL_INTERVAL, spacing, agents.longest_interval(host, period))
    return agents.step_for(reader, period, steps, least)


def own_period(reader: Reader, parts: Sequence[JobPart], period: Period, step_ns: int) -> Period:
    """Returns the part of the period whose readings include no time before or after the job."""
    start_ns, end_ns = period
    last = max(parts, key=lambda part: (not part.is_end_mark, part.end_ns))
    # A job leaves at some time before its last full sample, so the last step is not all its own.
    # In a longer step, that error is too small to matter.
    if last.ending == PartEnding.LEFT and last.is_of_daemon and step_ns <= FULL_INTERVAL * SECOND:
        end_ns = end_ns - step_ns if end_ns - start_ns > 2 * step_ns else start_ns
    start_ns += -start_ns % (reader.bucket_ns(start_ns) or 1)
    end_ns -= end_ns % (reader.bucket_ns(end_ns) or 1)
    return Period(start_ns, max(start_ns, end_ns))


def read_samples(
    reader: Reader, parts: Sequence[JobPart], period: Period, step_ns: int
) -> dict[int, list[Point]]:
    """Returns the points by time. They have the tag `host` only if the job has several hosts."""
    for source in reader.with_own_history():
        points = {
            (point.time_ns, point.measurement, point.tags): point
            for point in _points(source, parts, period, step_ns)
        }
        if any(point.measurement == GPU for point in points.values()):
            samples = defaultdict(list)
            for point in _without_repeated_holders(parts, [*points.values()]):
                samples[point.time_ns].append(point)
            return dict(sorted(samples.items()))
    return {}


def _without_repeated_holders(parts: Sequence[JobPart], points: list[Point]) -> list[Point]:
    """A recorder with --no_owners stores all holders as hidden, and another may name them too.

    The job's own process would then be taken for another user's. So only the holders that are
    stored in the same way as the job are kept.
    """
    hidden = dict(HIDDEN)["user"]
    if not any(point.tag("user") == hidden for point in points):
        return points
    is_hidden = all(part.label("user") in (None, "", hidden) for part in parts)
    return [p for p in points if p.measurement != PROCESS or (p.tag("user") == hidden) == is_hidden]


def _points(reader: Reader, parts: Sequence[JobPart], period: Period, step_ns: int) -> list[Point]:
    """Returns each GPU's points twice. The later point for the same time replaces the earlier.

    The first points cover the whole period, and only say that the GPU was there. The second points
    have the readings, and cover only the job's own period.
    """
    gpus: defaultdict[str, set[str]] = defaultdict(set)
    for part in parts:
        gpus[part.host] |= set(part.gpus.split(","))
    by_host = ["host"] if len(gpus) > 1 else []
    own = own_period(reader, parts, period, step_ns)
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
    _add_health_reasons(boards, points, own, step_ns, [*by_host, *TAGS[GPU]])
    points += read(PROCESS, _WANTED[PROCESS], whole) + read(HOST, _WANTED[HOST], own)
    if not any(point.fields.get("mig_enabled") for point in points):
        return points
    holders = boards.newest(PROCESS, ["mig_instances"], whole, [*by_host, *TAGS[PROCESS]])
    return _with_instances(points, holders) + read(MIG, _WANTED[MIG], own)


def _add_health_reasons(
    reader: Reader, points: Sequence[Point], own: Period, step_ns: int, by: Sequence[str]
) -> None:
    """Adds the reason and the codes to the first point in which each GPU was at its worst.

    These fields are text, so they need a query of their own, and a roll-up does not keep them.
    """
    worst: dict[Tags, Point] = {}
    for point in sorted(points, key=lambda point: point.time_ns):
        so_far = worst[point.tags].fields["health"] if point.tags in worst else 0
        if point.fields.get("health", 0) > so_far:
            worst[point.tags] = point
    for time_ns in {point.time_ns for point in worst.values()}:
        step = Period(max(time_ns, own.start_ns), min(time_ns + step_ns, own.end_ns))
        for newest in reader.newest(GPU, _HEALTH_FIELDS, step, by):
            target = worst.get(newest.tags)
            is_same_step = target and target.time_ns == time_ns
            if target and is_same_step and target.fields["health"] == newest.fields["health"]:
                target.fields.update(newest.fields)


def _with_instances(points: list[Point], holders: list[Point]) -> list[Point]:
    """Gives each holder its MIG instance. That field is text, so no mean or roll-up has it."""
    instances = {holder.tags: holder.fields for holder in holders}
    for point in points:
        if point.measurement == PROCESS:
            point.fields.update(instances.get(point.tags, {}))
        elif point.fields.get("mig_enabled"):
            for name in _INSTANCE_READINGS:
                point.fields.pop(name, None)
    return points
