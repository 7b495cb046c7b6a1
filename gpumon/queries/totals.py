"""The ledger's sums over a period, for each board and for each group of holders."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from gpumon.model.catalogue import GPU, GPU_TAGS, OWNER_TAGS, PROCESS
from gpumon.model.points import Fields, Point
from gpumon.queries.rollups import RollupPlan
from gpumon.storage.reader import Reader, Reduce

NOISE_SECONDS = 1e-6  # what rounding leaves of a sum that was taken back
MAX_FILTERED_GPUS = 64
_READINGS = {
    "utilized": Reduce("sum", "utilized_seconds"),
    "known": Reduce("sum", "utilization_known_seconds"),
    "peak": Reduce("max", "memory_used_bytes"),
}
_HOLDER_SUMS = {
    "seconds": Reduce("sum", "held_seconds"),
    "idle": Reduce("sum", "idle_seconds"),
    "joules": Reduce("sum", "energy_delta_joules"),
}
_BOARD_SUMS = {
    "seconds": Reduce("sum", "interval_seconds"),
    "known": _READINGS["known"],
    "joules": Reduce("sum", "energy_delta_joules"),
    "estimated": Reduce("max", "energy_estimated"),
    "unheld": Reduce("sum", "unheld_seconds"),
    "unheld_joules": Reduce("sum", "unheld_energy_delta_joules"),
    "unattributed": Reduce("sum", "unattributed_seconds"),
    "unattributed_joules": Reduce("sum", "unattributed_energy_delta_joules"),
    "health": Reduce("max", "health"),
}
_SAMPLED = {"sampled": Reduce("mean", "utilization_percent")}

Key = tuple[str | None, ...]


@dataclass(slots=True)
class Totals:
    """None is unknown."""

    seconds: float | None = None
    idle: float | None = None
    joules: float | None = None
    utilized: float | None = None
    known: float | None = None
    peak: int | None = None

    def add(self, fields: Fields) -> "Totals":
        for name in fields.keys() & self.__slots__:
            old, new = getattr(self, name), fields[name]
            if old is not None:
                new = max(old, new) if name == "peak" else old + new
            setattr(self, name, new)
        return self

    def fields(self) -> Fields:
        return {name: v for name in self.__slots__ if (v := getattr(self, name)) is not None}


def read_boards(plan: RollupPlan, reader: Reader, by: Sequence[str], with_use: bool) -> list[Point]:
    """With the fields of _BOARD_SUMS, and `with_use` those of a Tally."""
    tags = list(dict.fromkeys(["host", *GPU_TAGS, *by]))
    boards = plan.reduce(reader, GPU, _BOARD_SUMS | (_READINGS if with_use else {}), tags)
    for board in boards:
        board.fields["is_unrated"] = _unrated(board.fields) > 0
    if with_use and (uuids := _unrated_uuids(boards)):
        sampled = plan.reduce(_among(reader, uuids), GPU, _SAMPLED, tags)
        means = {point.tags: point.fields for point in sampled}
        for board in boards:
            more = _from_samples(board.fields | means.get(board.tags, {}))
            board.fields.update({n: board.fields.get(n, 0) + more[n] for n in more})
    return boards


def read_holders(
    plan: RollupPlan, reader: Reader, by: Sequence[str], boards: Sequence[Point], with_use: bool
) -> dict[Key, Totals]:
    """By the values of these tags."""
    tallies: defaultdict[Key, Totals] = defaultdict(Totals)
    for part in plan.parts(reader, PROCESS, _HOLDER_SUMS | (_READINGS if with_use else {}), by):
        tallies[key_of(part, by)].add(part.fields)
    if with_use and (uuids := _unrated_uuids(boards)):
        wanted = _SAMPLED | {"seconds": _HOLDER_SUMS["seconds"], "known": _READINGS["known"]}
        every_tag = list(dict.fromkeys(["host", *GPU_TAGS, *OWNER_TAGS, *by]))
        for holder in plan.reduce(_among(reader, uuids), PROCESS, wanted, every_tag):
            if holder.tag("uuid") in uuids:
                tallies[key_of(holder, by)].add(_from_samples(holder.fields))
    return {key: tally for key, tally in tallies.items() if is_booked(tally.seconds)}


def is_booked(seconds: float | None) -> bool:
    return (seconds or 0) > NOISE_SECONDS


def key_of(point: Point, by: Sequence[str]) -> Key:
    tags = dict(point.tags)
    return tuple(sys.intern(tags[name]) if name in tags else None for name in by)


def _unrated(fields: Fields) -> float:
    """The time for which the ledger has no use, as in all that the first release stored."""
    seconds: float = fields.get("seconds", 0) - fields.get("known", 0)
    return seconds if seconds > NOISE_SECONDS * (1 + fields.get("seconds", 0)) else 0


def _from_samples(fields: Fields) -> Fields:
    if "sampled" not in fields or not (seconds := _unrated(fields)):
        return {}
    return {"utilized": seconds * fields["sampled"] / 100, "known": seconds}


def _unrated_uuids(boards: Iterable[Point]) -> set[str]:
    return {board.tag("uuid") or "" for board in boards if board.fields["is_unrated"]}


def _among(reader: Reader, uuids: Collection[str]) -> Reader:
    return reader.where({"uuid": uuids}) if len(uuids) <= MAX_FILTERED_GPUS else reader
