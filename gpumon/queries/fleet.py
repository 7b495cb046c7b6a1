"""The present state of every GPU: who holds it, whether it is free, which hosts are silent."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU, GPU_TAGS, MIG, OWNER_TAGS, PROCESS
from gpumon.model.errors import Failure
from gpumon.model.gpus import GpuId, by_gpu, gpu_id, is_selected
from gpumon.model.periods import (
    DAY,
    HOUR,
    Period,
)
from gpumon.model.points import Fields, Point, Tags
from gpumon.model.states import GpuState, Health, health_of, instance_state, state_of, word
from gpumon.queries.agents import newest_agents, silence_ns
from gpumon.storage.reader import Reader

CLOCK_SKEW_NS = HOUR  # a host whose clock is ahead is still seen
SILENT_MEMORY_NS = 2 * DAY  # for which a silent host is listed
NO_REASON = "its reason is not stored"
# The first of each is in every point that has any of them.
TICK_FIELDS = (
    *("up", "utilization_percent", "memory_used_bytes", "memory_total_bytes"),
    *("temperature_celsius", "power_watts", "throttle_thermal", "throttle_power_cap"),
)
FULL_FIELDS = ("health", "health_reason", "gpu_state", "processes", "mig_enabled")
_STATE_FIELDS = (*FULL_FIELDS, "infrastructure_memory_bytes")
HOST_FIELDS = ("host_health", "host_health_reason", "kernel_log_readable")
HOLDER_FIELDS = (
    *("processes", "memory_used_bytes", "utilization_percent"),
    *("held_since_seconds", "idle_since_seconds", "mig_instances", "hang_since_seconds"),
)
INSTANCE_FIELDS = (
    *("mig_uuid", "mig_name", "memory_used_bytes", "memory_total_bytes"),
    *("processes", "gpu_state"),
)


class GpuNow(NamedTuple):
    tags: dict[str, str]
    fields: Fields
    holders: list[Point]  # the one with the most memory first
    instances: Sequence[Point] = ()  # of MIG

    def state_of(self, instance: Point) -> GpuState:
        return instance_state(instance.fields, self.fields)

    def holders_of(self, instance: Point) -> list[Point]:
        number = instance.tag("mig_instance")
        return [h for h in self.holders if number in h.fields.get("mig_instances", "").split(",")]

    @property
    def state(self) -> GpuState:
        return state_of(self.fields, self.holders)

    @property
    def health(self) -> Health | None:
        return health_of(self.fields)


class HostNow(NamedTuple):
    name: str
    seen_ns: int
    is_silent: bool
    gpus: list[GpuNow]  # none on a silent host: its last values are not the present
    fields: Fields = {}  # noqa: RUF012 (of its agent point)
    notes: Sequence[str] = ()  # what could not be judged

    @property
    def health(self) -> Health | None:
        return health_of(self.fields, "host_health")


def host_now(name: str, seen_ns: int, points: Sequence[Point]) -> HostNow:
    """From its GPUs, their holders and their MIG instances."""
    held, instances = by_gpu(points, PROCESS), by_gpu(points, MIG)

    def now(gpu: Point) -> GpuNow:
        if not gpu.fields["up"]:
            return GpuNow(dict(gpu.tags), gpu.fields, [])
        return GpuNow(
            dict(gpu.tags),
            gpu.fields,
            sorted(held[gpu_id(gpu.tags)], key=lambda p: -p.fields.get("memory_used_bytes", 0)),
            sorted(instances[gpu_id(gpu.tags)], key=lambda p: _in_order(p, "mig_instance")),
        )

    gpus = (point for point in points if point.measurement == GPU)
    return HostNow(
        name, seen_ns, False, [*map(now, sorted(gpus, key=lambda p: _in_order(p, "gpu")))]
    )


def only_gpus(host: HostNow, names: Collection[str]) -> HostNow:
    return host._replace(gpus=[g for g in host.gpus if is_selected(tuple(g.tags.items()), names)])


def without_owners(host: HostNow) -> HostNow:
    def hidden(holder: Point) -> Point:
        tags = (tag for tag in holder.tags if tag[0] not in OWNER_TAGS)
        return holder._replace(tags=(*tags, ("user", "hidden")))

    return host._replace(gpus=[g._replace(holders=[*map(hidden, g.holders)]) for g in host.gpus])


def _in_order(point: Point, tag: str) -> str:
    return (point.tag(tag) or "").zfill(4)


def read_fleet(reader: Reader, now_ns: int, memory_ns: int) -> list[HostNow]:
    """Every host that wrote in the last `memory_ns`. Only agent points are read that far back."""
    with reader.snapshot() as snapshot:
        return _read_fleet(snapshot, now_ns, memory_ns)


def _read_fleet(reader: Reader, now_ns: int, memory_ns: int) -> list[HostNow]:
    def last(length_ns: int) -> Period:
        return Period(max(0, now_ns - length_ns), now_ns + CLOCK_SKEW_NS)

    agents = {agent.tag("host") or "": agent for agent in newest_agents(reader, last(memory_ns))}
    fresh_ns: defaultdict[str, int] = defaultdict(lambda: now_ns - silence_ns(None))
    fresh_ns |= {name: now_ns - silence_ns(agent) for name, agent in agents.items()}
    live = {name for name, agent in agents.items() if agent.time_ns >= fresh_ns[name]}
    recent = last(max([silence_ns(None), *(silence_ns(agents[name]) for name in live)]))

    def fresh(measurement: str, fields: Sequence[str], *tags: str) -> dict[str, list[Point]]:
        by_host = defaultdict(list)
        for point in reader.newest(measurement, fields, recent, ["host", *GPU_TAGS, *tags]):
            if point.time_ns >= fresh_ns[name := point.tag("host") or ""]:
                by_host[name].append(point)
        return by_host

    # Holders come last, so that they are never older than the full samples that they belong to.
    ticks, fulls = fresh(GPU, (*TICK_FIELDS, "memory_free_bytes")), fresh(GPU, _STATE_FIELDS)
    if unjudged := ticks.keys() - fulls.keys():  # recorded by a run or the library alone
        counted = fresh(GPU, ("processes", "mig_enabled"))
        fulls |= {name: counted[name] for name in unjudged}
    holders = fresh(PROCESS, (*HOLDER_FIELDS, "held_seconds"), *OWNER_TAGS)
    if any(full.fields.get("mig_enabled") for group in fulls.values() for full in group):
        for name, instances in fresh(MIG, INSTANCE_FIELDS, "mig_instance").items():
            holders[name] += instances
    hosts = []
    for name in sorted({*agents, *ticks}):
        if name in ticks:
            host = _stored_host(name, ticks[name], fulls[name], holders[name])
        else:
            host = HostNow(name, agents[name].time_ns, name not in live, [])
        fields = _with_reason(agents[name].fields, "host_health") if name in live else {}
        hosts.append(host._replace(fields=fields))
    return hosts


def _with_reason(fields: Fields, verdict: str) -> Fields:
    """VictoriaMetrics has no texts from the first release, and can show a new one late."""
    return {f"{verdict}_reason": NO_REASON} | fields if fields.get(verdict) else fields


def _stored_host(
    name: str, ticks: list[Point], fulls: list[Point], holders: list[Point]
) -> HostNow:
    """`holders` also has the MIG instances."""
    newest, full = _newest_of_each(ticks), _newest_of_each(fulls)
    gpus = [
        # The daemon's tags: a run in a job may have numbered the GPU otherwise.
        gpu._replace(
            tags=full[key].tags, fields=_with_reason(full[key].fields, "health") | gpu.fields
        )
        if key in full and _are_alike(full[key], gpu)
        else gpu
        for key, gpu in newest.items()
        # A GPU that was down from the start has no UUID until it answers.
        if gpu.tag("uuid")
        or not any(t.tag("gpu") == gpu.tag("gpu") and t.time_ns > gpu.time_ns for t in ticks)
    ]
    current = [
        holder
        for holder in holders
        if (sample := full.get(gpu_id(holder.tags))) and holder.time_ns >= sample.time_ns
    ]
    # A run stores the same processes again, under other names if only one of the two hides them.
    booked = {gpu_id(each.tags) for each in current if "held_seconds" in each.fields}
    current = [
        each
        for each in current
        if each.measurement == MIG
        or "held_seconds" in each.fields
        or gpu_id(each.tags) not in booked
    ]
    current = list({_without_index(each): each for each in sorted(current, key=_time)}.values())
    return host_now(name, max(tick.time_ns for tick in ticks), gpus + current)


def _without_index(point: Point) -> tuple[str, Tags]:
    return point.measurement, tuple(tag for tag in point.tags if tag[0] != "gpu")


def _time(point: Point) -> int:
    return point.time_ns


def _are_alike(full: Point, tick: Point) -> bool:
    """A verdict from before a GPU went down, or came back, is not the present."""
    return (full.fields.get("gpu_state") == GpuState.DOWN) == (not tick.fields["up"])


def _newest_of_each(points: list[Point]) -> dict[GpuId, Point]:
    ordered = sorted(points, key=_time)
    return {gpu_id(point.tags): point for point in ordered}


def free_uuids(host: HostNow, count: int, is_claimed: Callable[[str], bool]) -> list[str]:
    """Healthy GPUs before degraded ones. UUIDs, as CUDA numbers GPUs in its own order."""
    free = [gpu for gpu in host.gpus if gpu.state is GpuState.FREE and "uuid" in gpu.tags]
    claimed = [gpu for gpu in free if is_claimed(gpu.tags["uuid"])]
    free = [gpu for gpu in free if gpu not in claimed]
    if len(free) < count:
        taken = (
            f"GPU {gpu.tags['gpu']} {'claimed' if gpu in claimed else word(gpu.state)}"
            for gpu in host.gpus
            if gpu not in free
        )
        raise Failure(
            f"Too few free GPUs: {len(free)} of {len(host.gpus)}, not {count}"
            f" ({', '.join(taken) or 'there are no more'}). Ask for fewer, or wait."
        )
    return [gpu.tags["uuid"] for gpu in sorted(free, key=lambda g: g.fields.get("health", 0))][
        :count
    ]
