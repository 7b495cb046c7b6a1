"""A host's recording, made as fast as it can be computed."""

import itertools
import time

from gpumon.demo.simulation import simulate
from gpumon.model.catalogue import AGENT
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Point

HEALTHY_AGENT = {"driver_up": 1, "gpus_up": 8, "gpus_down": 0, "missed_ticks": 0}
HEALTHY_AGENT |= {"spool_bytes": 0, "dropped_points": 0, "polling_interval_seconds": 1.0}


def flushes(seconds, seed=0, end=None):
    """Yields what a daemon with default settings flushes, 5 s at a time, up to `end` or now."""
    end = int(end or time.time())
    period = Period((end - seconds) * SECOND, end * SECOND)
    points = itertools.chain.from_iterable(simulate(period, 1, seed))
    for _, group in itertools.groupby(points, lambda point: point.time_ns // (5 * SECOND)):
        batch = list(group)
        yield [*batch, Point(AGENT, (), HEALTHY_AGENT, batch[0].time_ns)]
