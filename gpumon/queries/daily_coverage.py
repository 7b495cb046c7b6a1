"""How much of each day has data. A host counts from its first sample until it is retired."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from gpumon.accounting.amounts import is_booked
from gpumon.model.calendar import local_day
from gpumon.model.catalogue import GPU
from gpumon.model.periods import SECOND
from gpumon.model.points import Point
from gpumon.queries.coverage import earlier_gpus, gpus_by_host
from gpumon.queries.presence import expected_hosts
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import FilteredReaders
from gpumon.queries.slices import SLICE, slice_start_ns
from gpumon.queries.totals import BOARD_TOTALS

# A sample's interval may begin on the day before, so a day can have a little more than its length.
MAX_SURPLUS_SECONDS = 3600


class DailyCoverage(NamedTuple):
    """The amounts are GPU-seconds."""

    recorded: Mapping[date, float]
    expected: Mapping[date, float]
    counted_twice: set[date]
    start_ns: int | None  # the period's start, or the store's first sample; None without any

    def percent(self, first: date, last: date) -> float | None:
        days = [day for day in self.expected if first <= day <= last]
        expected = sum(self.expected[day] for day in days)
        return min(100, 100 * sum(self.recorded[d] for d in days) / expected) if expected else None


def read_daily_coverage(
    readers: FilteredReaders, plan: RollupPlan, boards: Sequence[Point]
) -> DailyCoverage:
    booked: defaultdict[str, dict[str | None, float]] = defaultdict(dict)  # by host and slice
    wanted = {"seconds": BOARD_TOTALS["seconds"]}
    for each in plan.reduce(readers.boards, GPU, wanted, ["host", SLICE]):
        if is_booked(each.fields["seconds"]):
            booked[each.tag("host") or ""][each.tag(SLICE)] = each.fields["seconds"]
    indices = defaultdict(set)  # a board that was replaced has left its index to the new one
    for board in boards:
        indices[board.tag("host") or ""].add(board.tag("gpu"))
    first = plan.slices[0].name
    whole_first = plan.slices[0].period.seconds - MAX_SURPLUS_SECONDS
    from_the_start = {
        host
        for host, own in indices.items()
        if booked[host].get(first, -1) >= max(0, whole_first * len(own))
    }
    settled = [
        board
        for board in boards
        if board.tag("host") in from_the_start and is_booked(board.fields.get("seconds"))
    ]
    older = gpus_by_host(earlier_gpus(readers, settled, plan.period))
    gpu_counts = older | {host: len(own) for host, own in indices.items()}
    current = expected_hosts(readers.hosts, time.time_ns())

    recorded, expected = defaultdict[date, float](float), defaultdict[date, float](float)
    counted_twice, starts_ns = set(), []
    for host, gpus in gpu_counts.items():
        filled = [i for i, each in enumerate(plan.slices) if each.name in booked[host]]
        is_new = host not in older and host not in from_the_start
        if not filled and host not in older:
            continue
        begin = filled[0] if is_new else 0
        end = len(plan.slices) if host in current or not filled else filled[-1] + 1
        for index, (name, period) in enumerate(plan.slices[begin:end]):
            day, seconds = local_day(slice_start_ns(name)), booked[host].get(name, 0)
            length = min(period.seconds, seconds / gpus) if is_new and not index else period.seconds
            if not index:
                starts_ns.append(period.end_ns - round(length * SECOND))
            recorded[day] += seconds
            expected[day] += gpus * length
            if seconds > gpus * (period.seconds + MAX_SURPLUS_SECONDS):
                counted_twice.add(day)
    return DailyCoverage(
        dict(recorded), dict(expected), counted_twice, min(starts_ns, default=None)
    )
