"""What the stored points say about the daemons that wrote them."""

from collections import defaultdict

from gpumon.model.catalogue import AGENT, CATALOGUE, GPU
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Point, Tags
from gpumon.storage.reader import Reader, Reduce

STEP_SECONDS = (1, 5, 15, 60, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86_400, 7 * 86_400)
MAX_BUCKETS = 30_000  # for all GPUs together
CLOCK_SLACK = 1.02  # intervals come from the monotonic clock, and times from the wall clock
SILENT_SECONDS = 60
_INTERVALS = {
    "booked": Reduce("sum", "interval_seconds"),
    "longest": Reduce("max", "interval_seconds"),
}


def newest_agents(reader: Reader, period: Period) -> list[Point]:
    """Returns each host's newest agent point, with the tag `host`."""
    return reader.newest(AGENT, list(CATALOGUE[AGENT]), period, ["host"])


def longest_interval(reader: Reader, period: Period) -> float:
    """Returns the longest polling interval in seconds. A finer chart would show gaps."""
    wanted = {"longest": Reduce("max", "polling_interval_seconds")}
    return max((p.fields["longest"] for p in reader.reduce(AGENT, wanted, period, [])), default=0)


def silence_ns(agent: Point | None) -> int:
    """Returns how long a host may write nothing before it counts as silent."""
    interval = agent.fields.get("polling_interval_seconds", 0) if agent else 0
    return round(max(SILENT_SECONDS, 3 * interval) * SECOND)


def step_for(reader: Reader, extent: Period, max_buckets: int, min_seconds: float) -> int:
    """Returns a round step in ns. It is no finer than the roll-up that holds the oldest point."""
    min_step = max(
        min_seconds, extent.seconds / max_buckets, reader.bucket_ns(extent.start_ns) / SECOND
    )
    return next((step for step in STEP_SECONDS if step >= min_step), STEP_SECONDS[-1]) * SECOND


def double_counted_hosts(reader: Reader, period: Period, gpus: int = 8) -> list[str]:
    """Returns the hosts on which a GPU's booked time is more than the time that passed."""
    if not (extent := reader.extent(period)):
        return []
    # The buckets are short, so that a gap at one time cannot hide an overlap at another.
    step_ns = step_for(reader, extent, max(1, min(300, MAX_BUCKETS // max(1, gpus))), 60)
    by_gpu: defaultdict[Tags, list[Point]] = defaultdict(list)
    for point in reader.reduce(GPU, _INTERVALS, extent, ["host", "uuid"], step_ns):
        if len(point.fields) == len(_INTERVALS):  # a bucket can arrive between two queries
            by_gpu[point.tags].append(point)
    return sorted(
        {
            dict(tags).get("host", "")
            for tags, buckets in by_gpu.items()
            for span in (buckets, *([bucket] for bucket in buckets))
            if _is_overbooked(span, step_ns, extent)
        }
    )


def _is_overbooked(buckets: list[Point], step_ns: int, extent: Period) -> bool:
    start_ns = max(buckets[0].time_ns, extent.start_ns)
    passed = Period(start_ns, min(buckets[-1].time_ns + step_ns, extent.end_ns)).seconds
    # The first interval may have begun before the first bucket.
    longest_interval_seconds = max(bucket.fields["longest"] for bucket in buckets)
    booked: float = sum(bucket.fields["booked"] for bucket in buckets)
    return booked > (passed + float(longest_interval_seconds)) * CLOCK_SLACK
