"""Drives sources with made-up ticks, so that tests need not wait for real ones."""

import time

from gpumon.model.catalogue import EVENT, GPU
from gpumon.model.periods import SECOND
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.gpus import GpuSource
from gpumon.sources.nvidia.driver import NvidiaDriver

START_NS = 1_800_000_000 * SECOND


def tick_at(seconds, depth=Depth.FULL, gpus=()):
    return Tick(START_NS + round(seconds * SECOND), seconds, depth, frozenset(gpus))


def of(measurement, points):
    return [point for point in points if point.measurement == measurement]


class Bench:
    """The real GPU source on the stand-in driver. Each read is one second after the last."""

    def __init__(self, owners=None):
        self.source = GpuSource(NvidiaDriver(), owners)
        self.events = []
        self.now = float(round(time.monotonic()))  # whole seconds add up exactly

    def read(self, depth=Depth.FULL, seconds=1, gpus=()):
        self.now += seconds
        points = self.source.read(tick_at(self.now, depth, gpus))
        self.events += of(EVENT, points)
        return points

    def gpus(self, *arguments, **options):
        """Each GPU's tags and fields, in the order of their indices."""
        points = of(GPU, self.read(*arguments, **options))
        return sorted((dict(p.tags) | p.fields for p in points), key=lambda row: int(row["gpu"]))

    def kinds(self):
        return [(event.tag("kind"), event.tag("gpu")) for event in self.events]
