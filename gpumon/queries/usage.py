"""Who used what: the ledger's totals, grouped into rows that add up."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.accounting.amounts import Amounts, total_of
from gpumon.accounting.averages import known_sum
from gpumon.accounting.prices import JOULES_PER_KWH, Prices
from gpumon.model.periods import HOUR_SECONDS
from gpumon.model.points import Point
from gpumon.queries.grouping import Grouping
from gpumon.queries.slices import SLICE, slice_start_ns
from gpumon.queries.totals import Holders, Key, held_amounts

HELD, UNHELD, UNATTRIBUTED = "held", "unheld", "unattributed"  # the kinds of row
MIN_MISSING_SHARE = 1e-6  # a smaller share of the held time is a rounding error


class Usage(NamedTuple):
    """The numbers of one row. None means unknown."""

    gpu_hours: float
    idle_gpu_hours: float | None = None
    utilization_percent: float | None = None
    peak_memory_bytes: int | None = None
    energy_kwh: float | None = None
    cost: float | None = None
    co2_kg: float | None = None
    # Only a row that stands for whole GPUs has these two.
    unheld_gpu_hours: float | None = None
    unheld_energy_kwh: float | None = None


class UsageTable(NamedTuple):
    grouping: Grouping
    has_whole_gpu_rows: bool  # each row stands for whole GPUs, held or not
    held: dict[Key, Usage]
    all_held: Usage
    unheld: Usage | None  # None if the report is filtered by owner
    unattributed: Usage | None  # None if there was no such time
    total: Usage
    has_missing_holders: bool = False
    # In a table by cause, these rows stand for `unheld` and `unattributed`, by kind and key.
    divided_rest: Mapping[tuple[str, Key], Usage] | None = None
    partial_costs: Mapping[Key, float | None] = {}  # what the totals have of a row with no cost

    @property
    def rest(self) -> Mapping[tuple[str, Key], Usage]:
        """The rows of the time that has no holder. The key of an undivided row is empty."""
        if self.divided_rest is not None:
            return self.divided_rest
        rows = ((UNHELD, self.unheld), (UNATTRIBUTED, self.unattributed))
        return {(kind, ()): row for kind, row in rows if row}

    @property
    def rows(self) -> Iterator[tuple[str, Key, Usage]]:
        yield from ((HELD, key, row) for key, row in self.held.items())
        yield from ((kind, key, row) for (kind, key), row in self.rest.items())


def holder_tags(
    grouping: Grouping, boards: Sequence[Point], prices: Prices, filters_owners: bool
) -> list[str]:
    """Returns the grouping's tags, and the model and the UUID if the report depends on them."""
    lacks_energy = prices.charges_energy and any("joules" not in b.fields for b in boards)
    needed = {"model": prices.differ_by_model, "uuid": lacks_energy or filters_owners}
    return list(dict.fromkeys([*grouping.tags, *(tag for tag in needed if needed[tag])]))


def usage_table(
    grouping: Grouping,
    found: Holders,
    boards: Sequence[Point],
    prices: Prices,
    filters_owners: bool = False,
) -> UsageTable:
    """Builds the table. The holders' tags must include `holder_tags`.

    It empties `found` as it goes, so that a report of many jobs needs less memory.
    """
    tags, holders = found.tags, found.amounts
    basis_of = _basis_of_holders(tags, prices)
    has_whole_gpu_rows = not (grouping.is_by_owner or filters_owners)
    by_row: defaultdict[Key, list[tuple[Key, Amounts]]] = defaultdict(list)
    by_basis: defaultdict[Basis, Amounts] = defaultdict(Amounts)
    while holders:
        values, totals = holder = holders.popitem()
        by_row[grouping.key(dict(zip(tags, values, strict=True)))].append(holder)
        by_basis[basis_of(values)].include(totals)
    boards_by_row = defaultdict(list)
    for board in boards if has_whole_gpu_rows else ():
        boards_by_row[key := grouping.key(dict(board.tags))].append(board)
        by_row.setdefault(key, [])
    held, jobs_lacking_energy = {}, []
    while by_row:
        key, own = by_row.popitem()
        row = usage_of([(basis_of(values), totals) for values, totals in own], prices)
        if any(values in found.lacking_use for values, _ in own):
            row = row._replace(utilization_percent=None, peak_memory_bytes=None)
        if has_whole_gpu_rows:
            row = _with_board_figures(row, boards_by_row[key])
        if grouping.shows_main_command:
            key = grouping.with_command(key, _main_command(own, tags.index("command")))
        held[key] = row
        if grouping.is_by_job and any(values in found.lacking_energy for values, _ in own):
            jobs_lacking_energy.append(key)
    order = sorted(held, key=name_order)
    if not has_whole_gpu_rows:  # hosts and GPUs stay sorted by name
        order.sort(key=lambda key: -round(held[key].gpu_hours, 9))
    held = {key: held[key] for key in order}
    overall = usage_of(list(by_basis.items()), prices)
    if use := found.overall_use:
        overall = overall._replace(
            utilization_percent=use.utilization_percent, peak_memory_bytes=use.peak_bytes
        )
    elif found.lacking_use:
        overall = overall._replace(utilization_percent=None, peak_memory_bytes=None)
    all_held = usage_sum(held.values(), source=overall)
    partial_costs = {key: held[key].cost for key in jobs_lacking_energy}
    for key in jobs_lacking_energy:  # as in `job_total`. The totals have the known part
        cost = None if prices.charges_energy else held[key].cost
        held[key] = held[key]._replace(energy_kwh=None, co2_kg=None, cost=cost)
    if filters_owners:
        return UsageTable(
            grouping, False, held, all_held, None, None, all_held, partial_costs=partial_costs
        )
    missing = missing_holder_parts(boards, by_basis, prices)
    unheld = usage_of(board_parts("unheld", boards, prices), prices)
    unattributed = usage_of(board_parts("unattributed", boards, prices) + missing, prices)
    total = usage_sum([all_held, unheld, unattributed], source=overall)
    total = _with_board_figures(total, boards) if has_whole_gpu_rows else total
    shown = unattributed if unattributed.gpu_hours else None
    return UsageTable(
        grouping,
        has_whole_gpu_rows,
        held,
        all_held,
        unheld,
        shown,
        total,
        bool(missing),
        partial_costs=partial_costs,
    )


def usage_sum(rows: Iterable[Usage], source: Usage | None = None) -> Usage:
    """Adds rows up. Utilization and peak memory cannot be added, so they come from `source`."""
    columns = dict(zip(Usage._fields, zip(*rows, strict=True), strict=False))
    sums = {name: known_sum(values) for name, values in columns.items()}
    if None in columns.get("cost", ()):
        sums["cost"] = None
    source = source or Usage(0)
    sums |= {name: getattr(source, name) for name in ("utilization_percent", "peak_memory_bytes")}
    return source._replace(**sums)  # type: ignore[arg-type]


Basis = tuple[int, str | None]  # the time and the GPU model, as far as the price depends on them
Parts = list[tuple[Basis, Amounts]]


def usage_of(parts: Parts, prices: Prices) -> Usage:
    merged = parts[0][1] if len(parts) == 1 else total_of(totals for _, totals in parts)
    kwh = None if merged.joules is None else merged.joules / JOULES_PER_KWH
    return Usage(
        (merged.seconds or 0) / HOUR_SECONDS,
        None if merged.idle is None else max(0, merged.idle) / HOUR_SECONDS,
        merged.utilization_percent,
        merged.peak_bytes,
        kwh,
        prices.cost_at((*basis, totals) for basis, totals in parts),
        prices.co2_kg(kwh),
    )


def _with_board_figures(row: Usage, boards: Sequence[Point]) -> Usage:
    """Gives a row the utilization, the peak memory and the unheld amounts of whole boards."""
    merged = total_of(Amounts().add(board.fields) for board in boards)
    unheld = usage_of(board_parts("unheld", boards, Prices()), Prices())
    if not row.gpu_hours:  # no one held these GPUs
        row = row._replace(idle_gpu_hours=0, energy_kwh=None if merged.joules is None else 0)
    return row._replace(
        utilization_percent=merged.utilization_percent,
        peak_memory_bytes=merged.peak_bytes,
        unheld_gpu_hours=unheld.gpu_hours,
        unheld_energy_kwh=unheld.energy_kwh,
    )


def totals_by_basis(found: Holders, prices: Prices) -> dict[Basis, Amounts]:
    totals: defaultdict[Basis, Amounts] = defaultdict(Amounts)
    basis_of = _basis_of_holders(found.tags, prices)
    for values, amounts in found.amounts.items():
        totals[basis_of(values)].include(amounts)
    return totals


def _basis_of_holders(tags: Sequence[str], prices: Prices) -> Callable[[Key], Basis]:
    model_index = tags.index("model") if prices.differ_by_model else None
    slice_index = tags.index(SLICE) if prices.changes else None

    def basis_of(values: Key) -> Basis:
        time_ns = 0 if slice_index is None else slice_start_ns(values[slice_index])
        return time_ns, None if model_index is None else values[model_index]

    return basis_of


def _with_bases(boards: Sequence[Point], prices: Prices) -> Iterator[tuple[Basis, Point]]:
    by_time, by_model = bool(prices.changes), prices.differ_by_model
    for board in boards:
        time_ns = slice_start_ns(board.tag(SLICE)) if by_time else 0
        yield (time_ns, board.tag("model") if by_model else None), board


def board_parts(name: str, boards: Sequence[Point], prices: Prices) -> Parts:
    """Returns each board's "unheld" or "unattributed" time and energy."""
    return [
        (basis, Amounts(max(0, b.fields.get(name, 0)), joules=b.fields.get(f"{name}_joules")))
        for basis, b in _with_bases(boards, prices)
    ]


def missing_holder_parts(
    boards: Sequence[Point], holders: dict[Basis, Amounts], prices: Prices
) -> Parts:
    """Returns the time that the boards booked as held, but that no holder's point has."""
    held: defaultdict[Basis, Amounts] = defaultdict(Amounts)
    for basis, board in _with_bases(boards, prices):
        held[basis].include(held_amounts(board))
    missing = []
    for basis, booked in held.items():
        found = holders.get(basis, Amounts())
        seconds = (booked.seconds or 0) - (found.seconds or 0)
        if seconds > MIN_MISSING_SHARE * (1000 + (booked.seconds or 0)):
            joules = None if booked.joules is None else max(0, booked.joules - (found.joules or 0))
            missing.append((basis, Amounts(seconds, joules=joules)))
    return missing


def _main_command(holders: Sequence[tuple[Key, Amounts]], command_index: int) -> str | None:
    """Returns the command that held GPUs for the longest time."""
    if len(holders) == 1:
        return holders[0][0][command_index]
    seconds: defaultdict[str | None, float] = defaultdict(float)
    for values, totals in holders:
        seconds[values[command_index]] += totals.seconds or 0
    return min(seconds, key=lambda command: (-round(seconds[command], 3), command or ""))


def name_order(key: Key) -> str:
    return "\0".join([part.zfill(4) if part and part.isdigit() else part or "" for part in key])
