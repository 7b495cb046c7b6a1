"""The ledger's totals over a period, for each board and for each group of holders."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.accounting.amounts import ROUNDING_SECONDS, Amounts, is_booked, total_of
from gpumon.model.catalogue import GPU, GPU_TAGS, OWNER_TAGS, PROCESS
from gpumon.model.cause_fields import CAUSE_FIELDS, SERVICE_FIELDS
from gpumon.model.errors import UsageError
from gpumon.model.points import Fields, Point, Tags
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import JOB_TAGS, FilteredReaders
from gpumon.queries.slices import SLICE
from gpumon.storage.reader import Reader, Reduce

MAX_FILTERED_GPUS = 64
MAX_SLICES_BY_BOARD, MAX_BOARD_SLICES = 40, 1_000_000
# A smaller difference between two totals of one time comes from rounding in the store.
TOLERANCE_SECONDS, TOLERANCE_SHARE = 1e-3, 1e-9
# Holders can be grouped by these names too. No stored tag begins with "_".
JOB_ID = "_job"
JOB_NUMBER = "_job_number"  # it tells a job from an earlier job with the same ID
CAUSE = "_cause"
# It is "1" for the time of failed jobs. Holders that are grouped by it have their causes' amounts.
HAS_FAILED = "_has_failed"
_CAUSE_TOTALS = {name: Reduce("sum", name) for name in CAUSE_FIELDS}
_USE_TOTALS = {
    "utilized": Reduce("sum", "utilized_seconds"),
    "use_known": Reduce("sum", "utilization_known_seconds"),
    "peak_bytes": Reduce("max", "memory_used_bytes"),
}
_HOLDER_TOTALS = {
    "seconds": Reduce("sum", "held_seconds"),
    "idle": Reduce("sum", "idle_seconds"),
    "joules": Reduce("sum", "energy_delta_joules"),
}
BOARD_TOTALS = {
    "seconds": Reduce("sum", "interval_seconds"),
    "joules": Reduce("sum", "energy_delta_joules"),
    "estimated": Reduce("max", "energy_estimated"),
    "unheld": Reduce("sum", "unheld_seconds"),
    "unheld_joules": Reduce("sum", "unheld_energy_delta_joules"),
    "unattributed": Reduce("sum", "unattributed_seconds"),
    "unattributed_joules": Reduce("sum", "unattributed_energy_delta_joules"),
    "health": Reduce("max", "health"),
    **{name: Reduce("sum", name) for name in SERVICE_FIELDS},
}
_BOARD_TIMES = {"seconds": BOARD_TOTALS["seconds"], "use_known": _USE_TOTALS["use_known"]}
_FROM_SAMPLES = "from_samples"  # some utilization of this board is a mean of its samples
_SAMPLED_USE = {"sampled_use": Reduce("mean", "utilization_percent")}

Key = tuple[str | None, ...]  # the values of some tags


class Holders(NamedTuple):
    """The holders' totals, grouped by the values of `tags`."""

    tags: Sequence[str]
    amounts: dict[Key, Amounts]
    lacking_energy: Collection[Key] = ()  # the groups with a recorded part that has no energy
    # All holders' utilization and peak in each slice, if the groups divide holders into their jobs.
    use_by_slice: Mapping[str | None, Amounts] | None = None
    has_time_without_record: bool = False
    lacking_use: Collection[Key] = ()  # the groups whose utilization and peak leave out some jobs

    @property
    def overall_use(self) -> Amounts | None:
        return None if self.use_by_slice is None else total_of(self.use_by_slice.values())


def read_boards(
    plan: RollupPlan, reader: Reader, by: Sequence[str], with_use: bool, cause_fields: Iterable[str]
) -> tuple[list[Point], list[Point]]:
    """Returns a point for each board, and the same totals by SLICE.

    They have BOARD_TOTALS, the `cause_fields` and, if `with_use`, _USE_TOTALS. If the slices are
    many, one of their points can stand for all boards with the same model and tags of `by`.
    """
    wanted = BOARD_TOTALS | {name: _CAUSE_TOTALS[name] for name in cause_fields}
    wanted |= _USE_TOTALS if with_use else {}
    tags = list(dict.fromkeys(["host", *GPU_TAGS, *by]))
    if len(plan.slices) <= MAX_SLICES_BY_BOARD:
        sliced = _read_board_totals(plan, reader, [*tags, SLICE], wanted)
        return _whole_boards(sliced), sliced
    boards = _read_board_totals(plan, reader, tags, wanted)
    if len(boards) * len(plan.slices) > MAX_BOARD_SLICES:
        raise UsageError(
            f"{len(boards):,} GPUs in {len(plan.slices):,} steps are too many: their product can be"
            f" at most {MAX_BOARD_SLICES:,}. Ask for a shorter period, longer steps or one host."
        )
    lacks_energy = any("joules" not in board.fields for board in boards)
    if not lacks_energy and not any(board.fields.get(_FROM_SAMPLES) for board in boards):
        tags = list(dict.fromkeys(["model", *by]))
    return boards, _read_board_totals(plan, reader, [*tags, SLICE], wanted)


def _read_board_totals(
    plan: RollupPlan, reader: Reader, tags: Sequence[str], wanted: Mapping[str, Reduce]
) -> list[Point]:
    boards = plan.reduce(reader, GPU, wanted, tags)
    if "use_known" in wanted and "uuid" in tags and (uuids := _uuids_lacking_use(boards)):
        sampled = plan.reduce(_narrowed_to(reader, uuids), GPU, _SAMPLED_USE, tags)
        means = {point.tags: point.fields for point in sampled}
        for board in boards:
            use = _use_from_samples(board.fields | means.get(board.tags, {}))
            board.fields.update({name: board.fields.get(name, 0) + use[name] for name in use})
            board.fields[_FROM_SAMPLES] = int(bool(use))
    return boards


def _whole_boards(sliced: Iterable[Point]) -> list[Point]:
    """Adds up the slices of each board. SLICE must be their last tag."""
    wanted = BOARD_TOTALS | _USE_TOTALS
    peaks = {name for name, each in wanted.items() if each.function == "max"}
    boards: dict[Tags, Point] = {}
    for board in sliced:
        if whole := boards.get(tags := board.tags[:-1]):
            for name, value in board.fields.items():
                known = whole.fields.get(name, 0)
                whole.fields[name] = max(known, value) if name in peaks else known + value
        else:
            boards[tags] = board._replace(tags=tags, fields=dict(board.fields))
    return list(boards.values())


def read_holders(
    plan: RollupPlan, readers: FilteredReaders, by: Sequence[str]
) -> dict[Key, Amounts]:
    """Returns the holders' totals, grouped by the values of the tags in `by`."""
    groups: defaultdict[Key, Amounts] = defaultdict(Amounts)
    reader, wanted = readers.holders, _HOLDER_TOTALS | _USE_TOTALS
    wanted |= _CAUSE_TOTALS if HAS_FAILED in by else {}
    _add(groups, plan.parts(reader.of_booked_jobs(), PROCESS, wanted, _stored_tags(by)), by)
    lacks_use = any(_seconds_without_use(totals.fields()) for totals in groups.values())
    if lacks_use and (
        uuids := _uuids_lacking_use(plan.reduce(readers.boards, GPU, _BOARD_TIMES, ["uuid"]))
    ):
        wanted = _SAMPLED_USE | {name: wanted[name] for name in ("seconds", "use_known")}
        every_tag = list(dict.fromkeys(["host", *GPU_TAGS, *OWNER_TAGS, *_stored_tags(by)]))
        for holder in plan.reduce(_narrowed_to(reader, uuids), PROCESS, wanted, every_tag):
            if holder.tag("uuid") in uuids:
                groups[key_of(holder, by)].add(_use_from_samples(holder.fields))
    return {key: totals for key, totals in groups.items() if is_booked(totals.seconds)}


def read_billed_amounts(
    plan: RollupPlan, reader: Reader, by: Sequence[str], with_energy: bool
) -> dict[Key, Amounts]:
    """Works like `read_holders`, but faster: it reads only what a cost is made from."""
    groups: defaultdict[Key, Amounts] = defaultdict(Amounts)
    wanted = {name: _HOLDER_TOTALS[name] for name in ("seconds", *["joules"] * with_energy)}
    _add(groups, plan.parts(reader.of_booked_jobs(), PROCESS, wanted, _stored_tags(by)), by)
    return {key: totals for key, totals in groups.items() if is_booked(totals.seconds)}


def read_holders_of_boards(
    plan: RollupPlan, reader: Reader, by: Sequence[str], boards: Sequence[Point]
) -> dict[Key, Amounts]:
    """Works like `read_holders` for tags of whole GPUs, but without utilization and peaks.

    Each field costs a series for each job. So the energy is that of the boards, if all their held
    time has holders.
    """
    groups: defaultdict[Key, Amounts] = defaultdict(Amounts)
    times = {name: _HOLDER_TOTALS[name] for name in ("seconds", "idle")}
    _add(groups, plan.parts(reader, PROCESS, times, by), by)
    held: defaultdict[Key, Amounts] = defaultdict(Amounts)
    for board in boards:
        if is_booked((amounts := held_amounts(board)).seconds):
            held[key_of(board, by)].include(amounts)
    seconds = ((groups[key].seconds or 0, held[key].seconds or 0) for key in {*groups, *held})
    if any(exceeds(max(pair), min(pair)) for pair in seconds):
        _add(groups, plan.parts(reader, PROCESS, {"joules": _HOLDER_TOTALS["joules"]}, by), by)
    else:
        for key, totals in groups.items():
            totals.joules = held[key].joules
    return {key: totals for key, totals in groups.items() if is_booked(totals.seconds)}


def users_use(plan: RollupPlan, reader: Reader) -> Iterator[Point]:
    """Yields each user's utilization and peak memory in each slice, in parts for `Amounts.add`."""
    return plan.parts(reader.of_booked_jobs(), PROCESS, _USE_TOTALS, ["user", SLICE])


def held_amounts(board: Point) -> Amounts:
    """Returns the time and the energy that a point of `read_boards` has booked as held."""
    get = board.fields.get
    seconds = get("seconds", 0) - get("unheld", 0) - get("unattributed", 0)
    if (joules := get("joules")) is not None:
        joules -= get("unheld_joules", 0) + get("unattributed_joules", 0)
    return Amounts(seconds, joules=joules)


def exceeds(seconds: float, other: float) -> bool:
    """Tells whether a total is larger than another by more than rounding."""
    return seconds - other > TOLERANCE_SECONDS + TOLERANCE_SHARE * seconds


def tagged_job(tags: Mapping[str, str | None]) -> str | None:
    """Returns the job that a holder's tags name."""
    return next(filter(None, map(tags.get, JOB_TAGS)), None)


def _add(groups: defaultdict[Key, Amounts], parts: Iterable[Point], by: Sequence[str]) -> None:
    for part in parts:
        groups[key_of(part, by)].add(part.fields)


def _stored_tags(by: Sequence[str]) -> list[str]:
    """Returns the ledger's tags from which the values of `by` are made."""
    made_from = {JOB_ID: JOB_TAGS, JOB_NUMBER: (), HAS_FAILED: ()}
    return list(dict.fromkeys(tag for name in by for tag in made_from.get(name, [name])))


def key_of(point: Point, by: Sequence[str]) -> Key:
    tags = dict(point.tags)
    if job := tagged_job(tags):
        tags[JOB_ID] = job
    return tuple(sys.intern(tags[name]) if name in tags else None for name in by)


def _seconds_without_use(fields: Fields) -> float:
    """Returns the time for which the ledger has no utilization. Release 0.1 booked none."""
    seconds: float = fields.get("seconds", 0) - fields.get("use_known", 0)
    return seconds if seconds > ROUNDING_SECONDS * (1 + fields.get("seconds", 0)) else 0


def _use_from_samples(fields: Fields) -> Fields:
    """Fills the time without booked utilization with the mean of the samples."""
    if "sampled_use" not in fields or not (seconds := _seconds_without_use(fields)):
        return {}
    return {"utilized": seconds * fields["sampled_use"] / 100, "use_known": seconds}


def _uuids_lacking_use(boards: Iterable[Point]) -> set[str]:
    return {board.tag("uuid") or "" for board in boards if _seconds_without_use(board.fields)}


def _narrowed_to(reader: Reader, uuids: Collection[str]) -> Reader:
    """Filters by UUID if the UUIDs are few. Otherwise the result still has all GPUs."""
    return reader.where({"uuid": uuids}) if len(uuids) <= MAX_FILTERED_GPUS else reader
