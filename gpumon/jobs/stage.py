"""The stage that follows the jobs of this host."""

from gpumon.config.settings import Settings
from gpumon.jobs.identity import JobKey
from gpumon.jobs.resource_meters import Meters
from gpumon.jobs.slurm_endings import SlurmEndings
from gpumon.jobs.tracker import JobTracker
from gpumon.model.points import Point
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.schedule import Depth


class JobStage(Stage):
    """Adds the jobs' events and their record. It follows LedgerStage and a health stage."""

    def __init__(
        self,
        settings: Settings,
        name: str | None,
        meters: Meters | None = None,
        endings: SlurmEndings | None = None,
    ) -> None:
        self._endings = endings
        self._tracker = JobTracker(settings, name, meters)

    def process(self, sample: Sample) -> Sample:
        tick, tracker = sample.tick, self._tracker
        if tick.depth is not Depth.FULL:
            tracker.follow(tick, sample.points)
            return sample
        events = tracker.follow(tick, sample.points, sample.job_holders, sample.unbooked_uuids)
        if self._endings:
            events += self._endings.follow(events)
        return sample._replace(
            points=tracker.with_hangs(sample.points) + events,
            past=[*sample.past, *tracker.due_progress(tick)],
            job_holders=tracker.entries,
        )

    def id_of(self, key: JobKey) -> str:
        return self._tracker.id_of(key)

    def finish(self) -> list[Point]:
        return self._tracker.finish()

    def close(self) -> None:
        if self._endings:
            self._endings.close()
        self._tracker.close()
