"""The stage that makes hourly roll-ups. A copy on disk keeps the open hour through a crash."""

from pathlib import Path
from typing import Any

from gpumon.accounting.rollups import HourlyRollups
from gpumon.config.state_files import StateFiles
from gpumon.model.points import Point, make_tags, valid_fields
from gpumon.sampling.pipeline import Sample, SampleBatch, Stage

FORMAT_VERSION = 1
SAVE_SECONDS = 30


class RollupStage(Stage):
    """It needs LedgerStage before it. `name` names the copy; without a folder there is none."""

    def __init__(self, state_folder: Path | None = None, name: str = "") -> None:
        self._rollups, self._name = HourlyRollups(), name
        self._files: StateFiles | None = None
        self._from_last_run: list[Point] = []
        self._batch = SampleBatch()
        self._saved_at = 0.0
        if state_folder:
            self._files = StateFiles(state_folder / f"sums-v{FORMAT_VERSION}", "its sums")
            self._from_last_run = self._files.load(_parse, name).get(name, [])

    def process(self, sample: Sample) -> Sample:
        tick = sample.tick
        if not self._batch.add(sample):
            return sample
        due, self._from_last_run = self._from_last_run + self._add_batch(), []
        if self._files and (due or tick.monotonic - self._saved_at >= SAVE_SECONDS):
            self._saved_at = tick.monotonic
            self._files.save({self._name: due + self._rollups.so_far()})  # `due` is not yet stored
        return sample._replace(past=[*sample.past, *due]) if due else sample

    def on_failure(self, sample: Sample) -> Sample:
        """Reports then read this hour from the raw points."""
        self._rollups.mark_incomplete(sample.tick.time_ns)
        return sample

    def finish(self) -> list[Point]:
        if self._files:
            self._files.save({self._name: self._from_last_run})
        return self._add_batch() + self._rollups.so_far()

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _add_batch(self) -> list[Point]:
        """Returns the points that are due to be stored."""
        samples, due = self._batch.take(), []
        try:
            for sample in samples:
                due += self._rollups.add(sample.tick.time_ns, [*sample.points, *sample.past])
        except Exception:
            self._rollups.mark_incomplete(samples[0].tick.time_ns)  # it may be of the hour before
            raise
        return due


def _parse(document: Any) -> list[Point]:
    return [
        Point(measurement, make_tags(dict(tags)), valid_fields(measurement, fields), int(time_ns))
        for measurement, tags, fields, time_ns in document
    ]
