"""Who used what: the ledger's sums, grouped into rows that add up."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpumon.accounting.averages import Average
from gpumon.accounting.prices import JOULES_PER_KWH, Prices
from gpumon.model.points import Point
from gpumon.storage.reader import Reduce

KEYS = {
    "user": ("user",),
    "job": ("job", "user", "command"),
    "gpu": ("host", "gpu", "uuid", "model"),
    "host": ("host",),
}
BY_HARDWARE = ("gpu", "host")
READINGS = {
    "use": Reduce("mean", "utilization_percent"),
    "peak": Reduce("max", "memory_used_bytes"),
}
HOLDER_SUMS = {
    "seconds": Reduce("sum", "held_seconds"),
    "idle": Reduce("sum", "idle_seconds"),
    "joules": Reduce("sum", "energy_delta_joules"),
}
BOARD_SUMS = {
    "seconds": Reduce("sum", "interval_seconds"),
    "joules": Reduce("sum", "energy_delta_joules"),
    "estimated": Reduce("max", "energy_estimated"),
    "unheld": Reduce("sum", "unheld_seconds"),
    "unheld_joules": Reduce("sum", "unheld_energy_delta_joules"),
    "unattributed": Reduce("sum", "unattributed_seconds"),
    "unattributed_joules": Reduce("sum", "unattributed_energy_delta_joules"),
}

Key = tuple[str | None, ...]


class Usage(NamedTuple):
    """None is unknown. The names are those of the JSON and the CSV."""

    gpu_hours: float
    idle_gpu_hours: float | None = None
    utilization_percent: float | None = None
    peak_memory_bytes: int | None = None
    energy_kwh: float | None = None
    cost: float | None = None


class UsageTable(NamedTuple):
    by: str
    held: dict[Key, Usage]  # by the values of KEYS[by]
    unheld: Usage
    unattributed: Usage | None  # only if there was such time
    total: Usage


def usage_table(
    by: str, holders: Sequence[Point], boards: Sequence[Point], prices: Prices
) -> UsageTable:
    """`holders` have HOLDER_SUMS, and `boards` BOARD_SUMS.

    READINGS are taken from the boards for a table BY_HARDWARE, and otherwise from the holders.
    """
    holders = [holder for holder in holders if "seconds" in holder.fields]
    measured = boards if by in BY_HARDWARE else holders
    held_by, measured_by = _grouped(by, holders), _grouped(by, measured)
    held = {key: _held(held_by[key], measured_by[key], prices) for key in [*held_by, *measured_by]}
    if by == "job":
        held = {(*key[:2], _main_command(held_by[key])): row for key, row in held.items()}
    unheld, unattributed = (_rest(name, boards, prices) for name in ("unheld", "unattributed"))
    rows = [*held.values(), unheld, unattributed]
    total = Usage(
        sum(row.gpu_hours for row in rows),
        _sum(row.idle_gpu_hours for row in rows),
        *_readings(measured),
        _sum(row.energy_kwh for row in rows),
        None if any(row.cost is None for row in rows) else _sum(row.cost for row in rows),
    )
    ordered = dict(sorted(held.items(), key=lambda item: _place(by, *item)))
    return UsageTable(by, ordered, unheld, unattributed if unattributed.gpu_hours else None, total)


def _grouped(by: str, points: Iterable[Point]) -> defaultdict[Key, list[Point]]:
    groups = defaultdict(list)
    for point in points:
        tags = dict(point.tags)
        key = tuple(tags.get(name) for name in KEYS[by])
        if by == "job":
            job = tags.get("job_id") or tags.get("pod") or tags.get("container")
            key = (job, tags.get("user"), None if job else tags.get("command"))
        groups[key].append(point)
    return groups


def _main_command(holders: list[Point]) -> str | None:
    return max(holders, key=lambda holder: round(holder.fields["seconds"], 3)).tag("command")


def _held(holders: list[Point], measured: list[Point], prices: Prices) -> Usage:
    hours = (_total(holders, "seconds") or 0) / 3600
    idle, joules = _total(holders, "idle"), _total(holders, "joules")
    if not holders:  # a GPU that no one held
        idle, joules = 0, None if _total(measured, "joules") is None else 0
    idle_hours = None if idle is None else idle / 3600
    cost = prices.cost((each.fields["seconds"], each.fields.get("joules")) for each in holders)
    return Usage(hours, idle_hours, *_readings(measured), _kwh(joules), cost)


def _rest(name: str, boards: Sequence[Point], prices: Prices) -> Usage:
    hours = (_total(boards, name) or 0) / 3600
    joules = f"{name}_joules"
    cost = prices.cost((board.fields.get(name, 0), board.fields.get(joules)) for board in boards)
    return Usage(hours, energy_kwh=_kwh(_total(boards, joules)), cost=cost)


def _kwh(joules: float | None) -> float | None:
    return None if joules is None else joules / JOULES_PER_KWH


def _readings(points: Sequence[Point]) -> tuple[float | None, int | None]:
    """The mean utilization, each point weighted by its time, and the peak memory."""
    use = Average()
    for fields in (point.fields for point in points if "use" in point.fields):
        use = use.plus(fields["use"], fields["seconds"])
    return use.mean, max((p.fields["peak"] for p in points if "peak" in p.fields), default=None)


def _place(by: str, key: Key, usage: Usage) -> tuple[float, list[str]]:
    """Hardware in the order of its names, and owners with the most hours first."""
    names = [part.zfill(4) if part and part.isdigit() else part or "" for part in key]
    return 0 if by in BY_HARDWARE else -round(usage.gpu_hours, 9), names


def _total(points: Iterable[Point], name: str) -> float | None:
    return _sum(point.fields.get(name) for point in points)


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
