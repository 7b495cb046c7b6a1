"""A recording of the demo's GPUs over any period, made without waiting for that time to pass."""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpumon.accounting.rollup_stage import RollupStage
from gpumon.config.settings import Settings
from gpumon.model.catalogue import EVENT
from gpumon.model.errors import PartErrors
from gpumon.model.events import EventKind
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Labels, Point
from gpumon.recording.stages import deciding_stages
from gpumon.sampling.pipeline import Pipeline, Sample, Stage
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Schedule
from gpumon.sources.demo import DemoSource
from gpumon.storage.sqlite.reader import HistoryReader
from gpumon.storage.sqlite.writer import HistoryWriter

BATCH_POINTS = 2000
MAX_TICKS = 1000


class _EventTimeStage(Stage):
    """Moves events from the real clock's time to the simulated time. A job's end has that."""

    def process(self, sample: Sample) -> Sample:
        points = [
            point._replace(time_ns=sample.tick.time_ns + number)
            if point.measurement == EVENT and point.tag("kind") != EventKind.JOB_END
            else point
            for number, point in enumerate(sample.points)
        ]
        return sample._replace(points=points)


def simulated_pipeline(interval: float) -> Pipeline:
    """Returns the daemon's deciding stages, with no files and a simulated clock."""
    errors = PartErrors()
    stages = deciding_stages(Settings(demo=True, polling_interval=interval), None, errors)
    return Pipeline([*stages, _EventTimeStage()], errors)


def simulate(period: Period, interval: float, seed: int = 0) -> Iterator[list[Point]]:
    """Yields, in batches, what a daemon would have stored, except for its agent points."""
    source, pipeline, schedule = DemoSource(seed), simulated_pipeline(interval), Schedule(interval)
    step_ns = round(interval * SECOND)
    batch: list[Point] = []
    for time_ns in range((period.start_ns - 1) // step_ns * step_ns, period.end_ns, step_ns):
        tick = Tick(time_ns, time_ns / SECOND, schedule.depth(time_ns))
        if time_ns < period.start_ns:
            _without_rollups(pipeline).process(tick, source.read(tick))  # it only opens the ledger
            continue
        sample = pipeline.process(tick, source.read(tick))
        batch += [*sample.points, *sample.past]
        if len(batch) >= BATCH_POINTS:
            yield batch
            batch = []
    yield batch + pipeline.finish()


def _without_rollups(pipeline: Pipeline) -> Pipeline:
    stages = [stage for stage in pipeline.stages if not isinstance(stage, RollupStage)]
    return Pipeline(stages, PartErrors())


def simulate_history(folder: Path, labels: Labels, period: Period, interval: float) -> None:
    history = HistoryWriter(folder, labels, limit=10**15)
    try:
        for batch in simulate(period, interval):
            history.store(batch)
    finally:
        history.close(0)


@contextlib.contextmanager
def simulated_reader(labels: Labels, period: Period) -> Iterator[HistoryReader]:
    """Gives a reader of a simulated recording, which is deleted afterwards."""
    interval = max(1, math.ceil(period.seconds / MAX_TICKS))
    with tempfile.TemporaryDirectory(prefix="gpumon-") as name:
        simulate_history(Path(name), labels, period, interval)
        with contextlib.closing(HistoryReader(Path(name), labels.series)) as reader:
            yield reader
