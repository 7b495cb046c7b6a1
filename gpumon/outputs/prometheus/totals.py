"""Running totals of what a scrape would miss: the ledger's intervals, and Xids."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from gpumon.model.catalogue import EVENT, GPU, PROCESS
from gpumon.model.cause_fields import CAUSE_FIELDS, SERVICE_FIELDS
from gpumon.model.demand_fields import DEMAND_FIELDS
from gpumon.model.events import EventKind
from gpumon.model.exposition import TOTALS
from gpumon.model.gpus import gpu_tags
from gpumon.model.periods import MINUTE
from gpumon.model.points import Fields, Point, Tags

# A total stays this long after its holder has left, so that its last seconds are scraped too.
KEEP_NS = 5 * MINUTE


class RunningTotal(NamedTuple):
    since_ns: int
    seen_ns: int
    amounts: Fields


class RunningTotals:
    """Adds up points. Each dict is replaced instead of changed, so any thread may read it."""

    def __init__(self) -> None:
        self.booked: dict[tuple[str, Tags], RunningTotal] = {}
        self.xids: Counter[tuple[Tags, int]] = Counter()
        self.last_xids: dict[Tags, int] = {}

    def add(self, time_ns: int, points: Iterable[Point]) -> None:
        changes = {}
        for point in points:
            measurement, tags, fields, _ = point
            if measurement == EVENT and point.tag("kind") == EventKind.XID:
                self.xids = self.xids + Counter([(gpu_tags(tags), fields["code"])])
                self.last_xids = self.last_xids | {gpu_tags(tags): fields["code"]}
            elif measurement in (GPU, PROCESS) and (names := fields.keys() & TOTALS[measurement]):
                old = self.booked.get((measurement, tags), RunningTotal(time_ns, time_ns, {}))
                if not old.amounts:
                    old = old._replace(amounts=_first_amounts(measurement, names))
                amounts = old.amounts | {
                    name: old.amounts.get(name, 0) + fields[name] for name in names
                }
                changes[measurement, tags] = RunningTotal(old.since_ns, time_ns, amounts)
        if changes:
            kept = {k: t for k, t in self.booked.items() if time_ns - t.seen_ns < KEEP_NS}
            self.booked = kept | changes


def _first_amounts(measurement: str, names: Collection[str]) -> Fields:
    """These counters begin at 0, since a reader misses a late counter's first value."""
    late = (*CAUSE_FIELDS, *(SERVICE_FIELDS | DEMAND_FIELDS if measurement == GPU else ()))
    has_energy = "energy_delta_joules" in names
    return {name: 0.0 for name in late if has_energy or not name.endswith("_joules")}
