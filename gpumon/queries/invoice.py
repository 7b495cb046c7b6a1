"""The amount to invoice in whole cents, and each row's share of it."""

import math
from collections.abc import Sequence

from gpumon.queries.usage import UsageTable


def invoice_cents(table: UsageTable) -> int | None:
    """Rounds the cost of all held time once, so that it does not depend on the rows."""
    cost = table.all_held.cost
    return None if cost is None else math.floor(_exact_cents(cost) + 0.5)


def row_cents(whole: UsageTable, tables: Sequence[UsageTable]) -> list[int] | None:
    """Divides the invoice among the held rows of the tables that make up `whole`, in their order.

    Each row is rounded down, and the remaining cents go to those that lost the most.
    """
    if (total := invoice_cents(whole)) is None:
        return None
    exact = [
        _exact_cents(table.partial_costs.get(key, row.cost) or 0)
        for table in tables
        for key, row in table.held.items()
    ]
    cents = list(map(math.floor, exact))
    by_loss = sorted(range(len(exact)), key=lambda index: cents[index] - exact[index])
    for index in by_loss[: total - sum(cents)]:
        cents[index] += 1
    return cents


def _exact_cents(cost: float) -> float:
    """Drops the noise of floating point, which differs with the order in which sums were made."""
    return max(0, round(100 * cost, 6))
