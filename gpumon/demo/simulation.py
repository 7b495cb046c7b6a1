"""A recording of the demo's GPUs over any period, made without waiting for it."""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpumon.accounting.holders import by_owner
from gpumon.accounting.ledger import Ledger
from gpumon.accounting.rollups import HourlyRollups
from gpumon.config.settings import Settings
from gpumon.health.stage import DemoHealthMonitor
from gpumon.jobs.tracker import JobTracker
from gpumon.model.catalogue import EVENT
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Labels, Point
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Schedule
from gpumon.sources.demo import DemoSource
from gpumon.storage.sqlite.reader import HistoryReader
from gpumon.storage.sqlite.writer import HistoryWriter

BATCH_POINTS = 2000
MAX_TICKS = 1000


class SimulatedBooks:
    """Turns the demo's readings into what a daemon would store, its agent points aside."""

    def __init__(self, interval: float) -> None:
        self.health, self.sums = DemoHealthMonitor(), HourlyRollups()
        self.jobs = JobTracker(Settings(demo=True, polling_interval=interval), None)
        self._ledger = Ledger(interval)

    def keep(self, tick: Tick, readings: list[Point]) -> list[Point]:
        points, departed = self._ledger.book(tick, by_owner(readings))
        points = self.health.decide(tick, points) + departed
        events = self.jobs.follow(tick, points)
        return [
            point._replace(time_ns=tick.time_ns + number) if point.measurement == EVENT else point
            for number, point in enumerate(points + events)
        ]


def simulate(period: Period, interval: float, seed: int = 0) -> Iterator[list[Point]]:
    """In batches."""
    source, books, schedule = DemoSource(seed), SimulatedBooks(interval), Schedule(interval)
    step_ns = round(interval * SECOND)
    batch: list[Point] = []
    for time_ns in range((period.start_ns - 1) // step_ns * step_ns, period.end_ns, step_ns):
        tick = Tick(time_ns, time_ns / SECOND, schedule.depth(time_ns))
        points = books.keep(tick, source.read(tick))
        if time_ns >= period.start_ns:  # the tick before it only opens the ledger
            batch += points + books.sums.add(time_ns, points)
        if len(batch) >= BATCH_POINTS:
            yield batch
            batch = []
    yield batch + books.jobs.progress() + books.sums.so_far()


def simulate_history(folder: Path, labels: Labels, period: Period, interval: float) -> None:
    history = HistoryWriter(folder, labels, limit=10**15)
    try:
        for batch in simulate(period, interval):
            history.store(batch)
    finally:
        history.close(0)


@contextlib.contextmanager
def simulated_reader(labels: Labels, period: Period) -> Iterator[HistoryReader]:
    """Reads a simulated recording that is kept nowhere."""
    interval = max(1, math.ceil(period.seconds / MAX_TICKS))
    with tempfile.TemporaryDirectory(prefix="gpumon-") as name:
        simulate_history(Path(name), labels, period, interval)
        with contextlib.closing(HistoryReader(Path(name), labels.series)) as reader:
            yield reader
