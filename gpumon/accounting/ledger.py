"""Books each GPU's time and energy to its holders, so that any report is a plain sum."""

from collections import defaultdict

from gpumon.accounting.energy import EnergyMeter
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.gpus import gpu_tags
from gpumon.model.points import Fields, Point, Tags
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth, max_gap

IDLE_PERCENT = 1.0


class Ledger:
    def __init__(self, interval: float) -> None:
        self._max_gap = max_gap(interval)
        self._accounts: dict[Tags, _Account] = {}

    def book(self, tick: Tick, points: list[Point]) -> list[Point]:
        """Takes the points of every tick. Those of a full sample gain the ledger fields."""
        if tick.depth is Depth.EVENTS:
            return points
        gpus = [p for p in points if p.measurement == GPU and p.fields["up"]]
        # A GPU that misses a tick starts afresh: who held it meanwhile is not known.
        self._accounts = {
            gpu.tags: self._accounts.get(gpu.tags) or _Account(self._max_gap) for gpu in gpus
        }
        for gpu in gpus:
            self._accounts[gpu.tags].observe(tick, gpu.fields)
        if tick.depth is not Depth.FULL:
            return points
        holders = defaultdict(list)
        for point in points:
            if point.measurement == PROCESS:
                holders[gpu_tags(point.tags)].append(point)
        entries: dict[Tags, Fields] = {}
        for gpu in gpus:
            entries |= self._accounts[gpu.tags].settle(gpu, holders[gpu.tags])
        return [
            point._replace(fields=point.fields | entries[point.tags])
            if point.measurement in (GPU, PROCESS) and point.tags in entries
            else point
            for point in points
        ]


class _Account:
    def __init__(self, max_gap: float) -> None:
        self._meter = EnergyMeter(max_gap)
        self._utilization: list[float] = []
        self._idle_since: dict[Tags, float] = {}

    def observe(self, tick: Tick, fields: Fields) -> None:
        if not self._meter.add(tick.monotonic, fields):
            self._meter.reset()
            self._utilization.clear()
        if "utilization_percent" in fields:
            self._utilization.append(fields["utilization_percent"])

    def settle(self, gpu: Point, holders: list[Point]) -> dict[Tags, Fields]:
        span, samples = self._meter.span(), self._utilization
        self._meter.reset()
        self._utilization = []
        if not span.seconds:
            return {}
        board: Fields = {"interval_seconds": span.seconds}
        if span.joules is not None:
            board |= {"energy_delta_joules": span.joules, "energy_estimated": int(span.estimated)}
        if span.mismatch is not None:
            board["energy_mismatch"] = int(span.mismatch)
        rest = "unheld" if "processes" in gpu.fields else "unattributed"
        board[f"{rest}_seconds"] = 0.0 if holders else span.seconds
        if span.joules is not None:
            board[f"{rest}_energy_delta_joules"] = 0.0 if holders else span.joules
        entries = {gpu.tags: board}
        utilization = sum(samples) / len(samples) if samples else None
        idle_before, self._idle_since = self._idle_since, {}
        shares = zip(holders, _energy_shares(holders), _idleness(holders, utilization), strict=True)
        for holder, share, is_idle in shares:
            entry = entries[holder.tags] = {"held_seconds": span.seconds / len(holders)}
            if span.joules is not None:
                entry["energy_delta_joules"] = span.joules * share
            if is_idle is not None:
                entry["idle_seconds"] = entry["held_seconds"] if is_idle else 0.0
            if is_idle:
                since = idle_before.get(holder.tags, gpu.time_ns / 1e9 - span.seconds)
                entry["idle_since_seconds"] = self._idle_since[holder.tags] = since
        return entries


def _energy_shares(holders: list[Point]) -> list[float]:
    """By utilization; if that says nothing, by memory; if that says nothing, equally."""
    for name in ("utilization_percent", "memory_used_bytes"):
        weights = [holder.fields[name] for holder in holders if name in holder.fields]
        if len(weights) == len(holders) and (total := sum(weights)):
            return [weight / total for weight in weights]
    return [1 / len(holders) for _ in holders]


def _idleness(holders: list[Point], gpu_utilization: float | None) -> list[bool | None]:
    own = [holder.fields.get("utilization_percent") for holder in holders]
    if any(percent and percent >= IDLE_PERCENT for percent in own):
        return [None if percent is None else percent < IDLE_PERCENT for percent in own]
    # No holder shows any work. If the GPU did some, whose it was is not known.
    if gpu_utilization is None:
        return [None] * len(holders)
    return [gpu_utilization < IDLE_PERCENT] * len(holders)
