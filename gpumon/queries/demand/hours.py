"""Reads how each model's GPU time was spent in each hour. It reads no single job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpumon.model.catalogue import GPU, GPU_SUMS, GPU_TAGS, PROCESS
from gpumon.model.periods import HOUR, HOUR_SECONDS
from gpumon.model.points import Point
from gpumon.model.states import Health
from gpumon.queries.rollups import BOOKED, Gap, RollupPlan
from gpumon.storage.reader import Reader, Reduce

# An hour is known if one of its GPUs was booked for this long. A longer time is not of that hour
# alone: a scraper has missed the hours before, or two daemons have counted it.
KNOWN_SECONDS = (0.9 * HOUR_SECONDS, 1.1 * HOUR_SECONDS)
SHORT_PERCENT = 2  # a large fleet is never quite full, as some GPUs are always between two jobs
_TIMES = BOOKED | {
    "unheld": Reduce("sum", "unheld_seconds"),
    "known": Reduce("sum", "demand_known_seconds"),
}
_MIG = {"mig": Reduce("sum", "demand_mig_seconds")}
_HEALTH = {"health": Reduce("max", "health")}
_OF_HOURS = {
    **_TIMES,
    **_MIG,
    "mig_free": Reduce("sum", "demand_mig_free_seconds"),
    "withheld": Reduce("sum", "demand_withheld_seconds"),
    "idle": Reduce("sum", "demand_idle_seconds"),
    "waiting": Reduce("sum", "demand_waiting_seconds"),
    "out_of_service": Reduce("sum", "out_of_service_seconds"),
}
_OF_BOARDS = BOOKED | _MIG | _HEALTH | {"use_readings": Reduce("count", "utilization_percent")}


class Pool(NamedTuple):
    """The GPUs of one model that are whole, or those that are split into MIG instances."""

    model: str
    is_mig: bool = False


@dataclass(slots=True)
class Hour:
    """One known hour of a pool. The amounts are in seconds, added up over its GPUs."""

    start_ns: int
    seconds: float  # of the hour, as far as it was recorded
    booked: float
    free: float  # with MIG, it is added up over the instances
    idle: float = 0  # held by holders that had been idle for long
    idle_at_most: float = 0  # in earlier data, this has short pauses too
    out_of_service: float = 0  # drained, faulty, down or silent
    waiting: float = 0  # what the waiting runs and jobs had asked for
    is_earlier_data: bool = False  # some of it was stored before the fields of demand existed

    @property
    def has_none_free(self) -> bool:
        """Under half an hour of free time means that no GPU was free for most of the hour."""
        return self.free < self.seconds / 2

    @property
    def is_short(self) -> bool:
        return self.has_none_free or self.free < self.booked * SHORT_PERCENT / 100

    @property
    def lacking(self) -> float:
        """The GPU time that would have ended the shortage."""
        return max(self.seconds, self.booked * SHORT_PERCENT / 100, self.waiting)


class ModelHour(NamedTuple):
    model: str
    start_ns: int


Sums = dict[ModelHour, defaultdict[str, float]]


def read_boards(plan: RollupPlan, reader: Reader) -> list[Point]:
    """Returns each GPU that a daemon has listed. One that was down throughout has no `booked`."""
    return plan.reduce(reader, GPU, _OF_BOARDS, ["host", *GPU_TAGS])


def read_sums(plan: RollupPlan, reader: Reader) -> Sums:
    """Returns the amounts of each model in each of its known hours, the oldest first."""
    longest = _longest_bookings(plan, reader)
    sums: Sums = {}
    for point in plan.reduce(reader, GPU, _OF_HOURS, ["model"], HOUR):
        key = _key(point)
        if KNOWN_SECONDS[0] <= longest[key] <= KNOWN_SECONDS[1]:
            sums[key] = defaultdict(float, point.fields, seconds=longest[key])
    return sums


def read_booked(plan: RollupPlan, reader: Reader) -> dict[ModelHour, float]:
    found = plan.reduce(reader, GPU, BOOKED, ["model"], HOUR)
    return {_key(point): point.fields["booked"] for point in found}


def complete_earlier_data(
    plan: RollupPlan, reader: Reader, sums: Sums, boards: Sequence[Point]
) -> None:
    """Adds what can be known of the hours that releases before 0.3 have stored.

    These releases had no drains and no claims, and their sums have no states.
    """
    if not any(map(_is_earlier_data, sums.values())):
        return
    # A GPU in MIG mode reports no utilization. The sums do not say if an instance was free.
    split = _uuids(board for board in boards if not board.fields.get("use_readings"))
    faulty = _uuids(board for board in boards if board.fields.get("health") == Health.FAULTY)
    view = reader.where({"uuid": split | faulty})
    for gpu in plan.reduce(view, GPU, _TIMES | _HEALTH, ["model", "uuid"], HOUR):
        hour, own = sums.get(_key(gpu)), defaultdict(float, gpu.fields)
        if hour is None or not _is_earlier_data(own):
            continue
        if gpu.tag("uuid") in split:
            hour["left_out"] += own["booked"]
            hour["withheld"] += own["unheld"]
        elif own["health"] == Health.FAULTY:
            hour["withheld"] += own["unheld"]
            hour["out_of_service"] += own["unheld"]
    idle = {"idle": Reduce("sum", "idle_seconds")}
    for holders in plan.reduce(reader, PROCESS, idle, ["model"], HOUR):
        if (hour := sums.get(_key(holders))) and _is_earlier_data(hour):
            hour["holders_idle"] = holders.fields["idle"]


def hours_by_pool(sums: Sums, silent: Mapping[ModelHour, float]) -> dict[Pool, list[Hour]]:
    pools = defaultdict(list)
    for key, amounts in sums.items():
        for number, (is_mig, hour) in enumerate(_pool_hours(key.start_ns, amounts)):
            if not number:  # the mode of a silent GPU is not known
                hour.out_of_service += silent[key]
            pools[Pool(key.model, is_mig)].append(hour)
    return pools


def _pool_hours(start_ns: int, amounts: Mapping[str, float]) -> Iterator[tuple[bool, Hour]]:
    seconds, out_of_service = amounts["seconds"], amounts["out_of_service"]
    whole = amounts["booked"] - amounts["mig"] - amounts["left_out"]
    if whole >= KNOWN_SECONDS[0]:
        hour = Hour(start_ns, seconds, whole, max(0, amounts["unheld"] - amounts["withheld"]))
        hour.idle, hour.waiting = amounts["idle"], amounts["waiting"]
        hour.idle_at_most = max(amounts["idle"], amounts["holders_idle"])
        hour.out_of_service, out_of_service = out_of_service, 0
        hour.is_earlier_data = _is_earlier_data(amounts)
        yield False, hour
    if amounts["mig"] >= KNOWN_SECONDS[0]:
        hour = Hour(start_ns, seconds, amounts["mig"], amounts["mig_free"])
        hour.out_of_service = out_of_service
        yield True, hour


def _longest_bookings(plan: RollupPlan, reader: Reader) -> defaultdict[ModelHour, float]:
    """Returns the longest time for which one GPU was booked in each hour.

    A model's total cannot tell one GPU that ran for an hour from six that ran for ten minutes.
    """
    reads = [
        gap.view(reader).parts(GPU, BOOKED, gap.period, ["model", "host", "uuid"], HOUR)
        for gap in (*(Gap(edge, ()) for edge in plan.edges), *plan.gaps)
    ]
    if plan.rolled_up:
        of_sums = {"booked": Reduce("max", "interval_seconds")}
        reads.append(reader.parts(GPU_SUMS, of_sums, plan.period, ["model"], HOUR))
    by_gpu: defaultdict[tuple[object, ModelHour], float] = defaultdict(float)
    longest: defaultdict[ModelHour, float] = defaultdict(float)
    for part in (part for read in reads for part in read):
        key, seconds = _key(part), part.fields["booked"]
        if part.measurement == GPU:  # a GPU's hour can come in several parts
            seconds = by_gpu[part.tags, key] = by_gpu[part.tags, key] + seconds
        longest[key] = max(longest[key], seconds)
    return longest


def _is_earlier_data(amounts: Mapping[str, float]) -> bool:
    return amounts["booked"] - amounts["known"] > HOUR_SECONDS / 2


def _uuids(boards: Iterable[Point]) -> set[str]:
    return {board.tag("uuid") or "" for board in boards if "booked" in board.fields}


def _key(point: Point) -> ModelHour:
    return ModelHour(point.tag("model") or "", point.time_ns)
