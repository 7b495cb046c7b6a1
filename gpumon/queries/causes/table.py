"""A report's table whose rows are divided or filtered by cause."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from gpumon.accounting.amounts import Amounts, is_booked
from gpumon.accounting.prices import Prices
from gpumon.model.causes import Cause
from gpumon.model.points import Point
from gpumon.queries import usage
from gpumon.queries.grouping import Grouping
from gpumon.queries.totals import CAUSE, JOB_ID, Holders, Key
from gpumon.queries.usage import UNATTRIBUTED, UNHELD, Basis, Parts, UsageTable, usage_sum

_ORDER: dict[str | None, int] = {cause.value: number for number, cause in enumerate(Cause)}


def cause_table(
    grouping: Grouping,
    found: Holders,
    boards: Sequence[Point],
    prices: Prices,
    wanted: Collection[Cause],
) -> UsageTable:
    """Works like `usage_table`. The holders' last tag is CAUSE, and they have every cause.

    `boards` is empty if the report is filtered by owner.
    """
    rest: defaultdict[tuple[str, Key], Parts] = defaultdict(list)
    missing = usage.missing_holder_parts(boards, usage.totals_by_basis(found, prices), prices)
    for cause, tags, basis, amounts in _unheld_pieces(boards, missing, prices):
        if cause in wanted and is_booked(amounts.seconds):
            key = grouping.key({JOB_ID: None, **tags, CAUSE: cause.value})
            rest[UNATTRIBUTED if cause is Cause.NOT_KNOWN else UNHELD, key].append((basis, amounts))
    amounts_by_key = {key: each for key, each in found.amounts.items() if key[-1] in wanted}
    use = found.use_by_slice if len(wanted) == len(Cause) else None
    found = found._replace(amounts=amounts_by_key, use_by_slice=use)
    table = usage.usage_table(grouping, found, [], prices, filters_owners=True)
    held = {key: table.held[key] for key in _in_order(grouping, table)}
    if not boards:
        return table._replace(held=held)
    rows = {
        (kind, key): usage.usage_of(rest[kind, key], prices)
        for kind, key in sorted(rest, key=lambda row: _rest_order(grouping, *row))
    }
    unheld, unattributed = (
        usage.usage_of([p for (own, _), each in rest.items() if own == kind for p in each], prices)
        for kind in (UNHELD, UNATTRIBUTED)
    )
    return table._replace(
        held=held,
        unheld=unheld,
        unattributed=unattributed if unattributed.gpu_hours else None,
        total=usage_sum([table.all_held, unheld, unattributed], source=table.all_held),
        has_missing_holders=bool(missing),
        divided_rest=rows,
    )


def _unheld_pieces(
    boards: Sequence[Point], missing: Parts, prices: Prices
) -> Iterator[tuple[Cause, dict[str, str], Basis, Amounts]]:
    """Yields the time that has no holder, with the tags of its board."""
    kinds = (usage.board_parts(name, boards, prices) for name in (UNHELD, UNATTRIBUTED))
    for board, (basis, unheld), (_, unattributed) in zip(boards, *kinds, strict=True):
        tags, get = dict(board.tags), board.fields.get
        if is_booked(seconds := min(get("out_of_service_seconds", 0), unheld.seconds or 0)):
            joules = unheld.joules and min(get("out_of_service_joules", 0), unheld.joules)
            out_of_service = Amounts(seconds, joules=joules)
            yield Cause.OUT_OF_SERVICE, tags, basis, out_of_service
            unheld = unheld.minus(out_of_service)
        yield Cause.UNHELD, tags, basis, unheld
        yield Cause.NOT_KNOWN, tags, basis, unattributed
    yield from ((Cause.NOT_KNOWN, {}, basis, amounts) for basis, amounts in missing)


def _in_order(grouping: Grouping, table: UsageTable) -> list[Key]:
    """Keeps the rows of one cause together if --by begins with it, and else those of one name."""
    if (index := grouping.cause_index) is None:
        return list(table.held)
    if index == 0:
        return sorted(table.held, key=lambda key: _ORDER[key[0]])
    hours: defaultdict[Key, float] = defaultdict(float)
    for key, row in table.held.items():
        hours[key[:index]] += row.gpu_hours

    def order(key: Key) -> tuple[float, str, int]:
        size = round(hours[key[:index]], 9) if grouping.is_by_owner else 0
        return -size, usage.name_order(key[:index]), _ORDER[key[index]]

    return sorted(table.held, key=order)


def _rest_order(grouping: Grouping, kind: str, key: Key) -> tuple[bool, int, str]:
    index = grouping.cause_index
    return kind != UNHELD, 0 if index is None else _ORDER[key[index]], usage.name_order(key)
