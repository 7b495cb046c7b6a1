"""Groups the GPUs that start, pause and end together. Only those can wait for each other."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby

from gpumon.jobs.gpu_trace import WORK
from gpumon.jobs.work import Work

# GPUs are in step if one works alone for at most this share of its time, at the edges or in pauses
APART_PERCENT = 5
# A GPU may always work alone for this long, at the start and the end together
APART_LEAST_SECONDS = 15
# A GPU may work alone for at most this long, at the start and the end together
APART_MOST_SECONDS = 300
# A GPU may work for at most this long before the other GPU is held at all
HEAD_START_SECONDS = 60
# A pause lasts at least this long. The ranks that wait for a straggler are idle in each step
PAUSE_SECONDS = 60
# A pause of the busier GPU lasts at least this long
BUSIER_PAUSE_SECONDS = 10
# A GPU is at work from this share of its usual utilization on
AT_WORK_PERCENT = 75

Span = tuple[float, float]  # its first and last second in the run


def groups_in_step(works: Iterable[Work]) -> list[list[Work]]:
    groups: list[list[Work]] = []
    for work in works:
        if group := next((group for group in groups if _are_in_step(group[0], work)), None):
            group.append(work)
        else:
            groups.append([work])
    return groups


def _are_in_step(one: Work, other: Work) -> bool:
    calmer, busier = sorted((one, other), key=lambda work: work.whole.mean(WORK))
    allowed = max(one.whole.seconds, other.whole.seconds) * APART_PERCENT / 100
    allowed = max(allowed, APART_LEAST_SECONDS)
    # A bucket at the edge of a working time may be only partly filled with work.
    width = max(one.trace.timeline.width, other.trace.timeline.width)
    at_edges = _work_in(one, _edges(other)) + _work_in(other, _edges(one))
    in_pauses = _work_in(busier, _pauses(calmer, PAUSE_SECONDS))
    in_pauses += _work_in(calmer, _pauses(busier, BUSIER_PAUSE_SECONDS))
    # Ranks take their GPUs before any of them works, however long they then need to load.
    head_start = _work_in(one, _before_held(other)) + _work_in(other, _before_held(one))
    return (
        at_edges <= min(allowed, APART_MOST_SECONDS) + width
        and in_pauses <= allowed
        and head_start <= HEAD_START_SECONDS + width
    )


def _before_held(work: Work) -> list[Span]:
    return [(-math.inf, math.nextafter(work.trace.timeline.buckets[0].first, -math.inf))]


def _edges(work: Work) -> list[Span]:
    """Returns the time before the work and the time after it."""
    before = math.nextafter(work.whole.first, -math.inf)
    return [(-math.inf, before), (math.nextafter(work.whole.last, math.inf), math.inf)]


def _pauses(work: Work, least_seconds: float) -> Iterator[Span]:
    """Yields the pauses within the working time. One idle sample alone is never a pause."""
    buckets = work.trace.timeline.buckets
    inside = [each for each in buckets if work.whole.first <= each.first <= work.whole.last]
    for is_idle, group in groupby(inside, lambda bucket: bucket.mean("is_idle") == 1):
        run = list(group)
        if is_idle and run[-1].last - run[0].first >= least_seconds:
            yield run[0].first, run[-1].last


def _work_in(work: Work, spans: Iterable[Span]) -> float:
    """Returns for how long the GPU was at work within these spans."""
    least = work.usual_percent * AT_WORK_PERCENT / 100
    return sum(
        bucket.seconds
        for first, last in spans
        for bucket in work.trace.timeline.buckets
        if first <= bucket.first and bucket.last <= last and bucket.mean(WORK) >= least
    )
