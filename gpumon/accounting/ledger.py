"""Books each GPU's time and energy to its holders, so that any report is a plain sum."""

from collections import defaultdict
from typing import NamedTuple

from gpumon.accounting.averages import Average
from gpumon.accounting.energy import EnergyMeter, Span
from gpumon.accounting.holders import JOB_FIELDS
from gpumon.accounting.shares import BoardWork, Share, shares
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.gpus import by_gpu, gpu_id
from gpumon.model.points import Fields, Point, Tags
from gpumon.model.states import work_percent
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth, max_gap

Holders = dict[Tags, Fields]


class Booked(NamedTuple):
    points: list[Point]
    departed: list[Point]  # the entries of holders that have left since the last full sample


class Ledger:
    def __init__(self, interval: float) -> None:
        self._max_gap = max_gap(interval)
        self._accounts: dict[Tags, _Account] = {}

    def book(self, tick: Tick, points: list[Point]) -> Booked:
        """Takes the points of every tick. Those of a full sample gain the ledger fields."""
        if tick.depth is Depth.EVENTS:
            return Booked(points, [])
        gpus = [p for p in points if p.measurement == GPU and p.fields["up"]]
        # A GPU that misses a tick starts afresh: who held it meanwhile is not known.
        self._accounts = {
            gpu.tags: self._accounts.get(gpu.tags) or _Account(self._max_gap) for gpu in gpus
        }
        holders = by_gpu(points, PROCESS)
        entries: dict[Tags, Fields] = {}
        for gpu in gpus:
            account = self._accounts[gpu.tags]
            account.observe(tick, gpu.fields, {p.tags: p.fields for p in holders[gpu_id(gpu.tags)]})
            if tick.depth is Depth.FULL:
                entries |= account.settle(gpu.tags)
        if tick.depth is not Depth.FULL:
            return Booked(points, [])
        booked = [
            point._replace(fields=entries.pop(point.tags) | point.fields)
            if point.measurement in (GPU, PROCESS) and point.tags in entries
            else point
            for point in points
        ]
        return Booked(booked, [Point(PROCESS, *entry, tick.time_ns) for entry in entries.items()])


class _Segment(NamedTuple):
    """A time in which no holder came or went."""

    seconds: float
    joules: float  # by power: the counter is read only for the whole interval
    shares: dict[Tags, Share] | None  # None if the processes could not be listed


class _Account:
    """The time from one tick to the next goes to those who hold the GPU at its end."""

    def __init__(self, max_gap: float) -> None:
        self._meter = EnergyMeter(max_gap)
        self._holders: Holders | None = None
        self._infrastructure_percent = 0.0
        self._idle_since: dict[Tags, float] = {}
        self._last: Tick | None = None
        self._use = self._work = Average()  # of the board, in the present tenure
        self._start_interval()

    def observe(self, tick: Tick, gpu: Fields, holders: Holders) -> None:
        is_listed = "processes" in gpu
        if is_listed or tick.depth is Depth.FULL:
            self._infrastructure_percent = gpu.get("infrastructure_utilization_percent", 0)
            if not is_listed or self._holders is None or holders.keys() != self._holders.keys():
                self._end_tenure(holders)
            self._holders = holders if is_listed else None
        if self._meter.add(tick.monotonic, gpu) and self._last:
            seconds = tick.monotonic - self._last.monotonic
            if (work := work_percent(gpu)) is not None:
                self._work = self._work.plus(work, seconds)
            if "utilization_percent" in gpu:
                self._use = self._use.plus(gpu["utilization_percent"], seconds)
        else:
            self._start_interval()
        self._last = tick

    def settle(self, gpu_tags: Tags) -> dict[Tags, Fields]:
        """The entries of the board and of all who held it, for the time since the last call."""
        self._end_tenure(self._holders or {})
        span = self._meter.span()
        entries = self._entries(gpu_tags, span) if span.seconds else {}
        self._start_interval()
        return entries

    def _start_interval(self) -> None:
        self._meter.reset()
        self._tenures: list[_Segment] = []
        self._last_known: dict[Tags, Fields] = {}  # for the entry of a holder that leaves
        self._use = self._work = self._interval_use = Average()

    def _end_tenure(self, readings: Holders) -> None:
        """`readings` are of the time just past, and lack the holders that have left."""
        span = self._meter.span()
        seconds = span.seconds - sum(tenure.seconds for tenure in self._tenures)
        if seconds < 1e-9 or not self._last:
            return
        joules = max(0, span.from_power - sum(tenure.joules for tenure in self._tenures))
        split = None
        if self._holders is not None:
            held = {tags: readings.get(tags) or _lasting(f) for tags, f in self._holders.items()}
            board = BoardWork(self._use.mean, self._work.mean, self._infrastructure_percent)
            split = dict(zip(held, shares(list(held.values()), board), strict=True))
            self._last_known |= {tags: _lasting(fields) for tags, fields in held.items()}
        began = self._last.time_ns / 1e9 - seconds
        idle = (tags for tags, share in (split or {}).items() if share.is_idle)
        self._idle_since = {tags: self._idle_since.get(tags, began) for tags in idle}
        self._tenures.append(_Segment(seconds, joules, split))
        self._interval_use = self._interval_use.merged(self._use)
        self._use = self._work = Average()

    def _entries(self, gpu_tags: Tags, span: Span) -> dict[Tags, Fields]:
        entries: defaultdict[Tags, defaultdict[str, float]]
        entries = defaultdict(lambda: defaultdict(float))
        board = entries[gpu_tags]
        board |= _board_entry(span, self._interval_use)
        metered = sum(tenure.joules for tenure in self._tenures)
        for tenure in self._tenures:
            part = tenure.joules / metered if metered else tenure.seconds / span.seconds
            joules = None if span.joules is None else span.joules * part
            rest = "unattributed" if tenure.shares is None else "unheld"
            board[f"{rest}_seconds"] += 0 if tenure.shares else tenure.seconds
            if joules is not None:
                board[f"{rest}_energy_delta_joules"] += 0 if tenure.shares else joules
            for tags, share in (tenure.shares or {}).items():
                _charge(entries[tags], share, tenure.seconds / len(tenure.shares or ()), joules)
        for tags, fields in self._last_known.items():
            entries[tags].update(fields)
        for tags, since in self._idle_since.items():
            entries[tags]["idle_since_seconds"] = since
        return {tags: dict(entry) for tags, entry in entries.items()}


def _lasting(holder: Fields) -> Fields:
    return {
        name: value for name, value in holder.items() if name in ("memory_used_bytes", *JOB_FIELDS)
    }


def _board_entry(span: Span, use: Average) -> Fields:
    board: Fields = {"interval_seconds": span.seconds}
    if span.joules is not None:
        board |= {"energy_delta_joules": span.joules, "energy_estimated": int(span.estimated)}
    if span.mismatch is not None:
        board["energy_mismatch"] = int(span.mismatch)
    if use.seconds:
        board |= {"utilized_seconds": use.area / 100, "utilization_known_seconds": use.seconds}
    return board


def _charge(
    entry: defaultdict[str, float], share: Share, seconds: float, joules: float | None
) -> None:
    entry["held_seconds"] += seconds
    if joules is not None:
        entry["energy_delta_joules"] += joules * share.energy
    if share.is_idle is not None:
        entry["idle_seconds"] += seconds if share.is_idle else 0
    if share.utilization_percent is not None:
        entry["utilized_seconds"] += seconds * share.utilization_percent / 100
        entry["utilization_known_seconds"] += seconds
