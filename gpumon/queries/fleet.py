"""Reads the current state of every host: its GPUs, their holders, and whether it is silent."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpumon.accounting.holders import HIDDEN
from gpumon.model.catalogue import GPU, GPU_TAGS, MIG, OWNER_TAGS, PROCESS
from gpumon.model.claims import WaitingRun, stored_queue
from gpumon.model.formats import short_duration
from gpumon.model.gpus import GpuId, by_gpu, gpu_id, is_selected
from gpumon.model.host_faults import blocks_its_gpus, state_on_host
from gpumon.model.periods import MILLISECOND, SECOND, Period
from gpumon.model.points import Fields, Point, Tags
from gpumon.model.states import (
    DRAIN_FIELDS,
    INFRASTRUCTURE_FIELDS,
    UNLISTED_MEMORY,
    UNLISTED_WORK,
    GpuState,
    Health,
    health_of,
    is_drained,
    stored_or_derived_state,
    with_gpu_health,
)
from gpumon.queries.agents import newest_agents, silence_ns
from gpumon.queries.arrivals import Arrivals
from gpumon.queries.presence import CLOCK_SKEW_NS, SILENT_MEMORY_NS, expected_hosts
from gpumon.sources.device_users import DeviceUser
from gpumon.storage.reader import Reader

NO_REASON = "its reason is not stored"
HIDDEN_USER = dict(HIDDEN)["user"]
_ROUNDING_NS = 20 * MILLISECOND  # VictoriaMetrics keeps 12 digits of a value
# `Reader.newest` finds a point by the first field of a list, so that field must always be stored.
_TICK_FIELDS = (
    *("up", "utilization_percent", "memory_used_bytes", "memory_free_bytes", "memory_total_bytes"),
    *("temperature_celsius", "power_watts", "throttle_thermal", "throttle_power_cap"),
)
_QUEUE_FIELDS = ("host_waiting_runs", "waiting_queue")  # only one GPU of a host has these
_FULL_SAMPLE_FIELDS = (
    *("gpu_state", "health", "health_reason", "health_codes", "processes", "mig_enabled"),
    *(*INFRASTRUCTURE_FIELDS, UNLISTED_MEMORY, UNLISTED_WORK, *DRAIN_FIELDS),
    *("claimed_since_seconds", "claimed_by", "waiting_runs", *_QUEUE_FIELDS),
)
_HOLDER_FIELDS = (
    *("processes", "memory_used_bytes", "utilization_percent", "held_seconds"),
    *("held_since_seconds", "idle_since_seconds", "mig_instances", "hang_since_seconds"),
    *("pids", "cpu_percent", "host_memory_bytes", "run_id", "job_program_id", "job_array_id"),
)
_INSTANCE_FIELDS = (
    *("gpu_state", "mig_uuid", "mig_name", "processes"),
    *("memory_used_bytes", "memory_total_bytes"),
)


class GpuNow(NamedTuple):
    tags: dict[str, str]
    fields: Fields
    holders: list[Point]  # the holder with the most memory comes first
    instances: Sequence[Point] = ()  # MIG instances
    device_users: Sequence[DeviceUser] | None = None  # None unless `top` has searched for them

    @property
    def state(self) -> GpuState:
        return stored_or_derived_state(self.fields, self.holders)

    @property
    def health(self) -> Health | None:
        return health_of(self.fields)

    @property
    def is_drained(self) -> bool:
        return is_drained(self.fields)

    @property
    def has_unlisted_use(self) -> bool:
        return UNLISTED_MEMORY in self.fields or UNLISTED_WORK in self.fields

    @property
    def counted_state(self) -> GpuState:
        """The state under which it is counted. A faulty GPU is so also while held or drained."""
        is_faulty = self.health is Health.FAULTY and self.state is not GpuState.DOWN
        return GpuState.FAULTY if is_faulty else self.state

    def instance_state(self, instance: Point) -> GpuState:
        return stored_or_derived_state(with_gpu_health(instance.fields, self.fields), [])

    def instance_holders(self, instance: Point) -> list[Point]:
        number = instance.tag("mig_instance")
        return [h for h in self.holders if number in h.fields.get("mig_instances", "").split(",")]


class HostNow(NamedTuple):
    name: str
    seen_ns: int
    is_silent: bool
    gpus: list[GpuNow]  # empty on a silent host, because its last values are out of date
    fields: Fields = {}  # noqa: RUF012 (the fields of its agent point)
    notes: Sequence[str] = ()  # what could not be judged
    ahead_ns: int = 0  # how far its clock is ahead, if that is too far to tell when it wrote

    @property
    def health(self) -> Health | None:
        return health_of(self.fields, "host_health")

    @property
    def clock_reason(self) -> str:
        """Explains the silence of a host whose clock is ahead. It starts in lower case."""
        return (
            f"its last sample was dated {short_duration(self.ahead_ns / SECOND)} in the future,"
            " so it may be down. Its clock is ahead or has just been set back, or this machine's"
            " clock is behind"
        )

    @property
    def waiting_count(self) -> int:
        return int(self._queue_fields().get("host_waiting_runs", 0))

    @property
    def waiting(self) -> list[WaitingRun]:
        """The first runs that wait for GPUs. It is empty where the texts cannot be read."""
        return stored_queue(self._queue_fields())

    def _queue_fields(self) -> Fields:
        return next((gpu.fields for gpu in self.gpus if "host_waiting_runs" in gpu.fields), {})


def host_now(name: str, seen_ns: int, points: Sequence[Point]) -> HostNow:
    """Builds a host from the points of its GPUs, their holders and their MIG instances."""
    holders, instances = by_gpu(points, PROCESS), by_gpu(points, MIG)

    def gpu_now(gpu: Point) -> GpuNow:
        if not gpu.fields["up"]:
            return GpuNow(dict(gpu.tags), gpu.fields, [])
        return GpuNow(
            dict(gpu.tags),
            gpu.fields,
            sorted(holders[gpu_id(gpu.tags)], key=lambda p: -p.fields.get("memory_used_bytes", 0)),
            sorted(instances[gpu_id(gpu.tags)], key=lambda p: _numeric_order(p, "mig_instance")),
        )

    gpus = [point for point in points if point.measurement == GPU]
    gpus.sort(key=lambda gpu: _numeric_order(gpu, "gpu"))
    return HostNow(name, seen_ns, False, [gpu_now(gpu) for gpu in gpus])


def only_gpus(host: HostNow, names: Collection[str]) -> HostNow:
    """Keeps the GPUs with these indices or UUIDs. Without any names, it keeps all."""
    gpus = [gpu for gpu in host.gpus if is_selected(tuple(gpu.tags.items()), names)]
    queue = {n: gpu.fields[n] for gpu in host.gpus for n in _QUEUE_FIELDS if n in gpu.fields}
    if gpus and queue:
        gpus[0] = gpus[0]._replace(fields=gpus[0].fields | queue)
    return host._replace(gpus=gpus)


def read_expected_fleet(
    reader: Reader,
    now_ns: int,
    memory_ns: int = SILENT_MEMORY_NS,
    health_only: bool = False,
    arrivals: Arrivals | None = None,
) -> list[HostNow]:
    """Returns every host that is not retired, however long it has been silent.

    The raw points of the last `memory_ns` also show hosts that only an earlier release records.
    `health_only` is faster, since it reads no holders, MIG instances or readings. A host whose
    clock is ahead counts as silent, unless `arrivals` from earlier calls shows that it writes.
    """
    with reader.snapshot() as snapshot:
        hosts = _read_fleet(snapshot, now_ns, memory_ns, arrivals or Arrivals(), health_only)
        recent = {host.name: host for host in hosts}
        expected = expected_hosts(snapshot, now_ns, {n: host.seen_ns for n, host in recent.items()})
    return [
        recent.get(name) or HostNow(name, expected[name], True, []) for name in sorted(expected)
    ]


def read_fleet(reader: Reader, now_ns: int, memory_ns: int) -> list[HostNow]:
    """Returns every host that wrote in the last `memory_ns`, also one that is retired.

    Only agent points are read that far back. All other points must be recent.
    """
    with reader.snapshot() as snapshot:
        return _read_fleet(snapshot, now_ns, memory_ns, Arrivals())


def _read_fleet(
    reader: Reader, now_ns: int, memory_ns: int, arrivals: Arrivals, health_only: bool = False
) -> list[HostNow]:
    def last(length_ns: int) -> Period:
        return Period(max(0, now_ns - length_ns), now_ns + CLOCK_SKEW_NS)

    agents = {agent.tag("host") or "": agent for agent in newest_agents(reader, last(memory_ns))}
    cutoff_ns: defaultdict[str, int] = defaultdict(lambda: now_ns - silence_ns(None))
    cutoff_ns |= {name: now_ns - silence_ns(agent) for name, agent in agents.items()}
    live = {name for name, agent in agents.items() if agent.time_ns >= cutoff_ns[name]}
    # A daemon that was restarted may list fewer GPUs than before.
    cutoff_ns |= {name: max(cutoff_ns[name], _started_ns(agents[name])) for name in live}
    recent = last(max([silence_ns(None), *(silence_ns(agents[name]) for name in live)]))

    def newest(measurement: str, fields: Sequence[str], *tags: str) -> dict[str, list[Point]]:
        by_host = defaultdict(list)
        for point in reader.newest(measurement, fields, recent, ["host", *GPU_TAGS, *tags]):
            if point.time_ns >= cutoff_ns[name := point.tag("host") or ""]:
                by_host[name].append(point)
        return by_host

    ticks = newest(GPU, ["up"] if health_only else _TICK_FIELDS)
    full_samples = newest(GPU, _FULL_SAMPLE_FIELDS)
    # Release 0.1 stored no state. A run or the library stores no health either.
    for fields_without_state in (_FULL_SAMPLE_FIELDS[1:], ("processes", "mig_enabled")):
        if ticks.keys() - full_samples.keys():
            full_samples = newest(GPU, fields_without_state) | full_samples
    # Holders are read after the full samples, so that they are never the older of the two.
    occupants = defaultdict(list) if health_only else newest(PROCESS, _HOLDER_FIELDS, *OWNER_TAGS)
    sliced = {
        n for n, gpus in full_samples.items() if any(g.fields.get("mig_enabled") for g in gpus)
    }
    if sliced and not health_only:
        # A run stores instances too, but only the daemon's points have a state.
        by_host = newest(MIG, _INSTANCE_FIELDS, "mig_instance")
        if sliced - by_host.keys():
            by_host = newest(MIG, _INSTANCE_FIELDS[1:], "mig_instance") | by_host
        for name, instances in by_host.items():
            occupants[name] += instances
    hosts = []
    for name in sorted({*agents, *ticks}):
        if name in ticks:
            samples = _newest_by_gpu(full_samples[name])
            points = _current_gpus(ticks[name], samples)
            points += _current_occupants(occupants[name], samples)
            host = host_now(name, max(tick.time_ns for tick in ticks[name]), points)
        else:
            host = HostNow(name, agents[name].time_ns, name not in live, [])
        fields = _with_reason(agents[name].fields, "host_health") if name in live else {}
        if blocks_its_gpus(fields):
            host = host._replace(gpus=[_on_faulty_host(gpu, fields) for gpu in host.gpus])
        hosts.append(
            _with_clock_checked(host._replace(fields=fields), agents.get(name), arrivals, now_ns)
        )
    return hosts


def _started_ns(agent: Point) -> int:
    return int(agent.fields.get("agent_started_seconds", 0) * SECOND) - _ROUNDING_NS


def _with_clock_checked(
    host: HostNow, agent: Point | None, arrivals: Arrivals, now_ns: int
) -> HostNow:
    limit_ns, newest_ns = silence_ns(agent), max(host.seen_ns, agent.time_ns if agent else 0)
    if not (arrival := arrivals.see(host.name, newest_ns, now_ns, limit_ns)):
        return host
    # VictoriaMetrics gives no GPU's points from the future, so the ones that it gives are old.
    has_new_gpus = bool(host.gpus) and host.seen_ns >= newest_ns - limit_ns
    if arrival.came_after_ns < now_ns - limit_ns or not has_new_gpus:
        host = HostNow(host.name, newest_ns, True, [])
    return host._replace(ahead_ns=arrival.ahead_ns)


def _on_faulty_host(gpu: GpuNow, host: Fields) -> GpuNow:
    """Earlier releases stored such a GPU as free."""
    instances = [
        each.with_fields({"gpu_state": int(state_on_host(gpu.instance_state(each), host))})
        for each in gpu.instances
    ]
    fields = gpu.fields | {"gpu_state": int(state_on_host(gpu.state, host))}
    return gpu._replace(fields=fields, instances=instances)


def _current_gpus(ticks: list[Point], full_samples: dict[GpuId, Point]) -> list[Point]:
    """Returns one point for each GPU: its newest tick, with the fields of its last full sample."""
    gpus = []
    for key, tick in _newest_by_gpu(ticks).items():
        if _has_answered_since(tick, ticks):
            continue
        if (sample := full_samples.get(key)) and _agree_on_up(sample, tick):
            # The daemon's tags win, because a run inside a job may number the GPU differently.
            fields = _with_reason(sample.fields, "health") | tick.fields
            tick = tick._replace(tags=sample.tags, fields=fields)
        gpus.append(tick)
    return gpus


def _current_occupants(points: list[Point], full_samples: dict[GpuId, Point]) -> list[Point]:
    """Returns the holders and MIG instances that were there at their GPU's last full sample."""
    current = [
        point
        for point in points
        if (sample := full_samples.get(gpu_id(point.tags))) and point.time_ns >= sample.time_ns
    ]
    # A run stores the daemon's holders again, under other names if only one of them hides owners.
    # So where the daemon has booked holders, only those count.
    booked = {gpu_id(point.tags) for point in current if "held_seconds" in point.fields}
    current = [
        point
        for point in current
        if point.measurement == MIG
        or "held_seconds" in point.fields
        or gpu_id(point.tags) not in booked
    ]
    return list({_key_without_index(point): point for point in _oldest_first(current)}.values())


def _has_answered_since(tick: Point, ticks: list[Point]) -> bool:
    """Tells whether a tick without a UUID is out of date: a GPU gets its UUID once it answers."""
    return not tick.tag("uuid") and any(
        other.tag("gpu") == tick.tag("gpu") and other.time_ns > tick.time_ns for other in ticks
    )


def _agree_on_up(full_sample: Point, tick: Point) -> bool:
    """Returns False if the GPU went down or came back after the full sample."""
    return (full_sample.fields.get("gpu_state") == GpuState.DOWN) == (not tick.fields["up"])


def _with_reason(fields: Fields, health_field: str) -> Fields:
    """Adds NO_REASON to a problem that has no reason.

    VictoriaMetrics has no texts from release 0.1, and can show a new text later than its number.
    """
    return {f"{health_field}_reason": NO_REASON} | fields if fields.get(health_field) else fields


def _newest_by_gpu(points: list[Point]) -> dict[GpuId, Point]:
    return {gpu_id(point.tags): point for point in _oldest_first(points)}


def _oldest_first(points: list[Point]) -> list[Point]:
    return sorted(points, key=lambda point: point.time_ns)


def _key_without_index(point: Point) -> tuple[str, Tags]:
    return point.measurement, tuple(tag for tag in point.tags if tag[0] != "gpu")


def _numeric_order(point: Point, tag: str) -> str:
    return (point.tag(tag) or "").zfill(4)
