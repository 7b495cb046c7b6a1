"""Finds the hours in which a store has dropped ledger points, and what the roll-ups can save.

VictoriaMetrics can be set to keep only a series's last point in every so many seconds. A ledger
entry says how long ago the sample before it was, and a daemon stores that sample too. So an outage
or a restart leaves every entry with its earlier sample, and deduplication does not.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpumon.model.catalogue import GPU, GPU_SUMS
from gpumon.model.events import EventKind
from gpumon.model.periods import DAY, HOUR, HOUR_SECONDS, MINUTE, SECOND, Period
from gpumon.model.points import Point, Tags
from gpumon.queries.rollups import (
    BOOKED,
    WHOLE_HOUR_SECONDS,
    Gap,
    RollupPlan,
    hours_around,
    may_deduplicate,
)
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.storage.reader import Reader, Reduce

REMEDY = "Set VictoriaMetrics's -dedup.minScrapeInterval to 1ms, and use no downsampling."
MAX_DOUBT = 0.001  # the share of the GPU-hours that may be missing from an invoice
POINTS_MISSING = (
    "Points are missing: the store keeps only one point in every few seconds. The amounts may be"
    f" far too low, so there is no cost and no invoice. {REMEDY}"
)
ROLLUPS_USED = (
    "The store keeps only one point in every few seconds, so hours with a start or a stop were read"
    f" from the hourly sums too. They lack at most {MAX_DOUBT:.1%} of the total."
    f" {REMEDY}"
)
MIN_ORPHAN_SHARE = 0.1  # a backlog that has partly arrived leaves far fewer orphans
RECENT_NS = 10 * MINUTE
MAX_CLOCK_STEPS = 1000
_BY_GPU = ("host", "uuid")
_LONGEST = {"longest": Reduce("max", "interval_seconds")}
_SAMPLES = {"samples": Reduce("count", "up")}


class Entries(NamedTuple):
    """The number of a GPU's ledger entries, and of the orphans: those with no earlier sample."""

    total: int
    orphans: int
    lost_a_stop: bool = False  # see `_follows_a_lost_stop`


def lacks_too_much(doubtful_seconds: float, boards: Sequence[Point]) -> bool:
    """Tells whether so much of these boards' time may be missing that no cost can be given."""
    return bool(doubtful_seconds > MAX_DOUBT * sum(board.fields["seconds"] for board in boards))


def drops_recent_points(reader: Reader, now_ns: int) -> bool:
    """Tells whether points are missing among the newest that are stored, of the last 30 days."""
    stored = reader.extent(Period(now_ns - 30 * DAY, now_ns)) if may_deduplicate(reader) else None
    return stored is not None and drops_points_before(reader, stored.end_ns)


def drops_points_before(reader: Reader, end_ns: int) -> bool:
    """Tells whether points are missing in the last minutes before this time."""
    period = Period(end_ns - RECENT_NS, end_ns)
    return may_deduplicate(reader) and _is_thinned(reader, _booked_by_gpu(reader, period), period)


def replace_thinned_hours(plan: RollupPlan, reader: Reader) -> float:
    """Makes the plan read roll-ups in place of raw points that have been thinned out.

    Returns the most GPU-seconds that the plan's totals may still lack. The result is 0 for a sound
    store, and infinite if time is surely missing.
    """
    doubt, replaced = 0.0, defaultdict[Period, set[str]](set)
    for hour, raw in _thinned_hours(plan, reader):
        view = reader.where({"host": {gpu.tag("host") or "" for gpu in raw}})
        sums = view.reduce(GPU_SUMS, BOOKED, hour, _BY_GPU)
        better = _hosts_with_more(sums, raw) - _hosts_active_outside(view, hour, plan.period)
        better = set() if hour in plan.split_hours else better
        replaced[hour] |= better
        summed = {each.tags: each.fields["booked"] for each in sums if each.tag("host") in better}
        for gpu in raw:
            if doubt < math.inf:
                doubt += _doubt(reader, gpu, hour, summed.get(gpu.tags))
    plan.replaced = [Gap(hour, sorted(hosts)) for hour, hosts in replaced.items() if hosts]
    return doubt


def _thinned_hours(plan: RollupPlan, reader: Reader) -> Iterator[tuple[Period, list[Point]]]:
    """Yields each thinned hour that the plan reads raw, with the GPUs of the hosts it hits."""
    by_hour: defaultdict[int, dict[Tags, Point]] = defaultdict(dict)
    spans = [*(Gap(edge, ()) for edge in (*plan.edges, *plan.split_hours)), *plan.gaps]
    for span in spans if may_deduplicate(reader) else ():
        for gpu in _booked_by_gpu(span.view(reader), hours_around(span.period), HOUR):
            by_hour[gpu.time_ns][gpu.tags] = gpu
    for hour_ns, gpus in by_hour.items():
        hour = Period(hour_ns, hour_ns + HOUR)
        short = [gpu for gpu in gpus.values() if gpu.fields["booked"] < WHOLE_HOUR_SECONDS]
        if _is_thinned(reader, short, hour):
            hosts = {gpu.tag("host") for gpu in short}
            yield hour, [gpu for gpu in gpus.values() if gpu.tag("host") in hosts]


def _booked_by_gpu(reader: Reader, period: Period, step_ns: int = 0) -> list[Point]:
    found = reader.reduce(GPU, BOOKED | _LONGEST, period, _BY_GPU, step_ns)
    return [gpu for gpu in found if len(gpu.fields) == 2]  # a point can arrive between two queries


def _is_thinned(reader: Reader, gpus: Sequence[Point], period: Period) -> bool:
    """Examines the GPU that is sampled most often. Deduplication is the same for a whole server."""
    gpus = [gpu for gpu in gpus if gpu.fields["longest"] < HOUR_SECONDS]
    if not gpus:
        return False
    gpu = min(gpus, key=_examination_order)
    entries = _entries(reader, gpu, period)
    if entries.lost_a_stop or entries.orphans >= max(2, MIN_ORPHAN_SHARE * entries.total):
        return True
    return entries.orphans == 1 and entries.total <= 2 and _confirms_loss(reader, gpu, period)


def _examination_order(gpu: Point) -> tuple[bool, int, float]:
    """Puts a GPU with a single entry last. Of the others, the one with most entries comes first."""
    booked, longest = gpu.fields["booked"], gpu.fields["longest"]
    return booked == longest, max(1, round(longest / FULL_INTERVAL)), -booked


def _confirms_loss(reader: Reader, gpu: Point, period: Period) -> bool:
    """Looks for a second sign beside a single orphan: a larger roll-up, or an earlier orphan."""
    view, hours = _only(reader, gpu), hours_around(period)
    raw, summed = (
        sum(each.fields["booked"] for each in view.reduce(measurement, BOOKED, hours, []))
        for measurement in (GPU, GPU_SUMS)
    )
    if summed > raw + gpu.fields["longest"] / 2:
        return True
    if not (earlier := view.extent(Period(period.start_ns - 2 * DAY, period.start_ns))):
        return False
    last_ns = earlier.end_ns - earlier.end_ns % SECOND
    return _entries(reader, gpu, Period(last_ns, last_ns + SECOND)).orphans > 0


def _entries(reader: Reader, gpu: Point, period: Period) -> Entries:
    look_back_ns = round(3 * gpu.fields["longest"] + 2) * SECOND
    span = period._replace(start_ns=period.start_ns - look_back_ns)
    found = _only(reader, gpu).reduce(GPU, _SAMPLES | _LONGEST, span, [], SECOND)
    sampled = {point.time_ns // SECOND for point in found}
    entries = [p for p in found if "longest" in p.fields and p.time_ns + SECOND > period.start_ns]
    if not (orphans := [entry for entry in entries if sampled.isdisjoint(_seconds_before(entry))]):
        return Entries(len(entries), 0)
    # After a suspend or a change of the clock, an entry's earlier sample has another time.
    host = reader.where({"host": [gpu.tag("host") or ""]})
    if clock_steps := host.events(span, MAX_CLOCK_STEPS, [EventKind.CLOCK_STEP]):
        return Entries(len(entries), max(0, len(orphans) - len(clock_steps)))
    usual = statistics.median_high(entry.fields["longest"] for entry in entries)
    lost_a_stop = any(_follows_a_lost_stop(orphan, usual, sampled) for orphan in orphans)
    return Entries(len(entries), len(orphans), lost_a_stop)


def _follows_a_lost_stop(orphan: Point, usual_seconds: float, sampled: set[int]) -> bool:
    """Tells whether an orphan is a short entry of a start or a stop, soon after other samples.

    A daemon that polls more slowly than the store deduplicates loses entries only there.
    """
    second = orphan.time_ns // SECOND
    return max(
        orphan.fields["longest"], FULL_INTERVAL
    ) < usual_seconds - 1 and not sampled.isdisjoint(
        range(second - round(3 * usual_seconds), second)
    )


def _seconds_before(entry: Point) -> range:
    """Returns the whole seconds in which the sample before this entry can lie."""
    interval = entry.fields["longest"]
    slack = max(0.5, interval / 10)  # a tick can be taken later than its stored time
    start = entry.time_ns // SECOND - interval
    return range(math.floor(start - slack), math.floor(start + 1 + slack) + 1)


def _doubt(reader: Reader, gpu: Point, hour: Period, summed_seconds: float | None) -> float:
    """Returns how many seconds a roll-up may lack, by the times of the entries that are left.

    A roll-up is short if its daemon crashed, or if another daemon's took its place.
    """
    if summed_seconds is None:
        return math.inf
    if abs(summed_seconds - HOUR_SECONDS) <= HOUR_SECONDS - WHOLE_HOUR_SECONDS:
        return max(0, HOUR_SECONDS - summed_seconds)
    span = hour._replace(end_ns=hour.end_ns + HOUR)
    found = _only(reader, gpu).reduce(GPU, _LONGEST, span, [], SECOND)
    times = [(point.time_ns - hour.start_ns) / SECOND for point in found]
    steps = sorted(later - earlier for earlier, later in pairwise(times))
    spacing = steps[(len(steps) - 1) * 9 // 10] if steps else 0
    # An entry that is left stands for at most `spacing` seconds before it.
    most = sum(
        max(0, min(later, HOUR_SECONDS) - max(earlier, later - spacing))
        for earlier, later in pairwise([0, *times])
    )
    slack: float = gpu.fields["longest"] + 1
    if not -slack <= most - summed_seconds <= 2 * spacing + slack:
        return math.inf
    return max(0.0, most - summed_seconds) + slack


def _hosts_with_more(sums: Sequence[Point], raw: Sequence[Point]) -> set[str]:
    surplus: defaultdict[str, float] = defaultdict(float)
    for sign, gpus in ((1, sums), (-1, raw)):
        for gpu in gpus:
            surplus[gpu.tag("host") or ""] += sign * gpu.fields["booked"]
    return {host for host, seconds in surplus.items() if round(seconds, 3) >= 0}


def _hosts_active_outside(reader: Reader, hour: Period, period: Period) -> set[str]:
    """Returns the hosts whose roll-ups of this hour have time from outside the period."""
    outside = (Period(hour.start_ns, period.start_ns), Period(period.end_ns, hour.end_ns))
    return {
        point.tag("host") or ""
        for part in outside
        if part.seconds > 0
        for point in reader.reduce(GPU, _SAMPLES, part, ["host"])
    }


def _only(reader: Reader, gpu: Point) -> Reader:
    return reader.where({tag: [value] for tag, value in gpu.tags})
