"""How much of a report's period has data."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.periods import Period
from gpumon.model.points import Point


class Coverage(NamedTuple):
    gpus: int
    percent: float  # the share of the period with data, as a mean over the GPUs


def coverage_of(boards: Sequence[Point], period: Period) -> Coverage:
    seconds: defaultdict[GpuId, float] = defaultdict(float)
    for board in boards:
        seconds[gpu_id(board.tags)] += board.fields["seconds"]
    shares = [min(1.0, recorded / period.seconds) for recorded in seconds.values()]
    return Coverage(len(shares), 100 * sum(shares) / len(shares) if shares else 0.0)
