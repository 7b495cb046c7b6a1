"""Who used what: the ledger's sums, grouped into rows that add up."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpumon.accounting.averages import known_sum
from gpumon.accounting.prices import JOULES_PER_KWH, Prices
from gpumon.model.catalogue import OWNER_TAGS
from gpumon.model.errors import UsageError
from gpumon.model.periods import HOUR_SECONDS
from gpumon.model.points import Point
from gpumon.queries.selection import GROUP, JOB_TAGS, stored_tag, unix_group
from gpumon.queries.totals import Key, Totals, is_booked, key_of
from gpumon.storage.reader import Reader

LEAST_MISSING_SHARE = 1e-6  # of the held time; less is rounding


class Grouping(NamedTuple):
    by: str
    tags: tuple[str, ...]  # from which the key is made

    @property
    def is_of_owners(self) -> bool:
        return any(tag in OWNER_TAGS for tag in self.tags)

    def key(self, values: Key) -> Key:
        if self.by == "job":
            *jobs, user, command = values
            job = next(filter(None, jobs), None)
            return job, user, None if job else command
        return (unix_group(values[0]),) if self == BY_UNIX_GROUP else values


BY_UNIX_GROUP = Grouping(GROUP, ("user",))
GROUPINGS = {
    "user": Grouping("user", ("user",)),
    "job": Grouping("job", (*JOB_TAGS, "user", "command")),
    "gpu": Grouping("gpu", ("host", "gpu", "uuid", "model")),
    "host": Grouping("host", ("host",)),
}


class Usage(NamedTuple):
    """The numbers of one row. None means unknown."""

    gpu_hours: float
    idle_gpu_hours: float | None = None
    utilization_percent: float | None = None
    peak_memory_bytes: int | None = None
    energy_kwh: float | None = None
    cost: float | None = None
    co2_kg: float | None = None
    unheld_gpu_hours: float | None = None  # these two only where a row stands for whole GPUs
    unheld_energy_kwh: float | None = None


class UsageTable(NamedTuple):
    grouping: Grouping
    is_of_boards: bool  # a row stands for whole GPUs, held or not
    held: dict[Key, Usage]
    all_held: Usage
    unheld: Usage | None  # None if only some owners were chosen
    unattributed: Usage | None  # only if there was such time
    total: Usage
    has_missing_holders: bool = False


def grouping_for(reader: Reader, by: str) -> Grouping:
    if by.lower() in GROUPINGS:
        return GROUPINGS[by.lower()]
    if by in ("kind", "mig_instance"):  # tags of events and instances, which have no ledger
        raise UsageError(f"--by {by}: time is booked by whole GPUs and their owners. Try --by job.")
    if (tag := stored_tag(reader, by, f"--by {by}")) is None:
        return BY_UNIX_GROUP
    return Grouping(by if tag == "job_account" else tag, (tag,))


def holder_tags(grouping: Grouping, boards: Sequence[Point], prices: Prices) -> list[str]:
    """The grouping's, and then the model and the UUID if the cost depends on them."""
    needs_uuid = prices.kwh is not None and any("joules" not in board.fields for board in boards)
    needed = {"model": bool(prices.gpu_hour_by_model), "uuid": needs_uuid}
    return list(dict.fromkeys([*grouping.tags, *(tag for tag in needed if needed[tag])]))


def usage_table(
    grouping: Grouping,
    holders: dict[Key, Totals],
    boards: Sequence[Point],
    prices: Prices,
    picks_owners: bool = False,
) -> UsageTable:
    """`holders` are by `holder_tags`."""
    tags = holder_tags(grouping, boards, prices)
    at = tags.index("model") if prices.gpu_hour_by_model else None
    is_of_boards = not (grouping.is_of_owners or picks_owners)
    members: defaultdict[Key, list[Key]] = defaultdict(list)
    by_model: defaultdict[str | None, Totals] = defaultdict(Totals)
    for values, tally in holders.items():
        members[grouping.key(values[: len(grouping.tags)])].append(values)
        by_model[None if at is None else values[at]].add(tally.fields())
    boards_of = defaultdict(list)
    for board in boards if is_of_boards else ():
        boards_of[key_of(board, grouping.tags)].append(board)
    held = {}
    for key in {*members, *boards_of}:
        own = {values: holders.pop(values) for values in members.pop(key, ())}
        row = _usage([(None if at is None else v[at], own[v]) for v in own], prices)
        if is_of_boards:
            row = _with_boards(row, boards_of[key])
        if grouping.by == "job":
            key = (*key[:2], _main_command(own, tags.index("command")))
        held[key] = row
    held = dict(sorted(held.items(), key=lambda item: _place(is_of_boards, *item)))
    use = _usage(list(by_model.items()), prices)
    all_held = added(held.values(), like=use)
    if picks_owners:
        return UsageTable(grouping, False, held, all_held, None, None, all_held)
    missing = _missing(boards, by_model, at is not None)
    unheld = _usage(_rest("unheld", boards), prices)
    unattributed = _usage(_rest("unattributed", boards) + missing, prices)
    total = added([all_held, unheld, unattributed], like=use)
    total = _with_boards(total, boards) if is_of_boards else total
    shown = unattributed if unattributed.gpu_hours else None
    return UsageTable(grouping, is_of_boards, held, all_held, unheld, shown, total, bool(missing))


def added(rows: Iterable[Usage], like: Usage | None = None) -> Usage:
    """Use and peak are no sums: they are those of `like`."""
    columns = dict(zip(Usage._fields, zip(*rows, strict=True), strict=False))
    sums = {name: known_sum(values) for name, values in columns.items()}
    if None in columns.get("cost", ()):
        sums["cost"] = None
    like = like or Usage(0)
    sums |= {name: getattr(like, name) for name in ("utilization_percent", "peak_memory_bytes")}
    return like._replace(**sums)  # type: ignore[arg-type]


Parts = list[tuple[str | None, Totals]]  # each with its model


def _usage(parts: Parts, prices: Prices) -> Usage:
    whole = parts[0][1] if len(parts) == 1 else _merged(tally for _, tally in parts)
    kwh = None if whole.joules is None else whole.joules / JOULES_PER_KWH
    return Usage(
        (whole.seconds or 0) / HOUR_SECONDS,
        None if whole.idle is None else max(0, whole.idle) / HOUR_SECONDS,
        _use(whole),
        whole.peak,
        kwh,
        prices.cost((tally.seconds or 0, tally.joules, model) for model, tally in parts),
        prices.co2_kg(kwh),
    )


def _with_boards(row: Usage, boards: Sequence[Point]) -> Usage:
    whole = _merged(Totals().add(board.fields) for board in boards)
    unheld = _usage(_rest("unheld", boards), Prices())
    if not row.gpu_hours:  # no one held them
        row = row._replace(idle_gpu_hours=0, energy_kwh=None if whole.joules is None else 0)
    return row._replace(
        utilization_percent=_use(whole),
        peak_memory_bytes=whole.peak,
        unheld_gpu_hours=unheld.gpu_hours,
        unheld_energy_kwh=unheld.energy_kwh,
    )


def _rest(name: str, boards: Sequence[Point]) -> Parts:
    return [
        (
            b.tag("model"),
            Totals(max(0, b.fields.get(name, 0)), joules=b.fields.get(f"{name}_joules")),
        )
        for b in boards
    ]


def _missing(boards: Sequence[Point], holders: dict[str | None, Totals], by_model: bool) -> Parts:
    """Time that the boards booked as held, though no holder's point has it."""
    held: defaultdict[str | None, Totals] = defaultdict(Totals)
    for board in boards:
        fields, tally = board.fields, held[board.tag("model") if by_model else None]
        rest = fields.get("unheld", 0) + fields.get("unattributed", 0)
        tally.add({"seconds": fields["seconds"] - rest})
        if "joules" in fields:
            rest = fields.get("unheld_joules", 0) + fields.get("unattributed_joules", 0)
            tally.add({"joules": fields["joules"] - rest})
    missing = []
    for model, booked in held.items():
        found = holders.get(model, Totals())
        seconds = (booked.seconds or 0) - (found.seconds or 0)
        if seconds > LEAST_MISSING_SHARE * (1000 + (booked.seconds or 0)):
            joules = None if booked.joules is None else max(0, booked.joules - (found.joules or 0))
            missing.append((model, Totals(seconds, joules=joules)))
    return missing


def _merged(tallies: Iterable[Totals]) -> Totals:
    whole = Totals()
    for tally in tallies:
        whole.add(tally.fields())
    return whole


def _use(tally: Totals) -> float | None:
    if not is_booked(tally.known):
        return None
    return round(min(100, max(0, 100 * (tally.utilized or 0) / (tally.known or 1))), 9)


def _main_command(holders: dict[Key, Totals], at: int) -> str | None:
    seconds: defaultdict[str | None, float] = defaultdict(float)
    for values, tally in holders.items():
        seconds[values[at]] += tally.seconds or 0
    return min(seconds, key=lambda command: (-round(seconds[command], 3), command or ""))


def _place(is_of_boards: bool, key: Key, usage: Usage) -> tuple[float, str]:
    """Hardware in the order of its names, and owners with the most hours first."""
    names = (part.zfill(4) if part and part.isdigit() else part or "" for part in key)
    return 0 if is_of_boards else -round(usage.gpu_hours, 9), "\0".join(names)
