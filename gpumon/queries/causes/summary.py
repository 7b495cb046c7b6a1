"""What a report says of the causes of its GPU-hours."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpumon.model.causes import WASTES, Cause
from gpumon.model.periods import Period
from gpumon.queries.causes.worst_jobs import WastefulJob
from gpumon.queries.usage import Usage, UsageTable, usage_sum

CauseTotals = Mapping[Cause, Usage]  # it has every cause, in the order of `Cause`


class Causes(NamedTuple):
    totals: CauseTotals
    periods: Sequence[tuple[Period, CauseTotals]]  # those of --every
    worst_jobs: Mapping[Cause, Sequence[WastefulJob]]  # for each of WASTES, the worst first
    notes: Sequence[str]

    def largest_wastes(self, count: int) -> list[Cause]:
        """Returns those of WASTES that have the most hours, without any that has none."""
        found = (cause for cause in WASTES if self.totals[cause].gpu_hours)
        return sorted(found, key=lambda cause: -self.totals[cause].gpu_hours)[:count]


NOT_READ = Causes({}, (), {}, ())


def cause_totals(tables: Iterable[UsageTable], total: Usage) -> CauseTotals:
    """Adds up tables that are grouped by cause alone. `total` tells what is known of nothing."""
    rows = defaultdict(list)
    for table in tables:
        for _, (cause,), row in table.rows:
            rows[cause].append(row)
    energy, cost = (None if value is None else 0.0 for value in (total.energy_kwh, total.cost))
    nothing = Usage(0.0, energy_kwh=energy, cost=cost)
    return {cause: usage_sum(own) if (own := rows[cause.value]) else nothing for cause in Cause}
