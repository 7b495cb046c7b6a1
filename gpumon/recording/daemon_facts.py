"""The stage that adds to a live view what only a daemon knows about the holders."""

from collections.abc import Iterator, Sequence

from gpumon.accounting.holders import without_empty_listings
from gpumon.health.client import HealthClient
from gpumon.health.status_file import HealthStatus, most_trusted
from gpumon.model.catalogue import PROCESS
from gpumon.model.gpus import gpu_id
from gpumon.model.points import Point
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.schedule import Depth
from gpumon.sources.processes.membership import own_job_id


class DaemonFactsStage(Stage):
    """Adds the daemon's idle times and allocations. It follows LedgerStage and HealthClient."""

    def __init__(self, health: HealthClient) -> None:
        self._health = health
        self._own_job_id = own_job_id()

    def process(self, sample: Sample) -> Sample:
        if sample.tick.depth is not Depth.FULL or not (daemons := self._health.live_statuses):
            return sample
        points = [
            _with_daemons_idle_time(point, daemons) if point.measurement == PROCESS else point
            for point in sample.points
        ]
        return sample._replace(points=[*points, *self._allocations(points, daemons)])

    def on_failure(self, sample: Sample) -> Sample:
        return sample._replace(points=without_empty_listings(sample.points))

    def _allocations(self, points: list[Point], daemons: Sequence[HealthStatus]) -> Iterator[Point]:
        """Yields a holder for each GPU that has no process, but that another job has been given."""
        held = {gpu_id(point.tags) for point in points if point.measurement == PROCESS}
        allocations = {p.tags: p for daemon in most_trusted(daemons) for p in daemon.allocations}
        for allocation in allocations.values():
            # Under --no_owners the daemon does not say which job it is.
            is_ours = self._own_job_id and allocation.tag("job_id") in (self._own_job_id, None)
            if gpu_id(allocation.tags) not in held and not is_ours:
                yield allocation


def _with_daemons_idle_time(holder: Point, daemons: Sequence[HealthStatus]) -> Point:
    """A daemon has watched for longer, so it knows better since when a GPU has been idle."""
    own = holder.fields.get("idle_since_seconds")
    reported = (daemon.idle_since.get(holder.tag("uuid") or "") for daemon in daemons)
    if not own or not (since := next(filter(None, reported), None)):
        return holder
    since = max(min(since, own), holder.fields.get("held_since_seconds", 0))
    return holder.with_fields({"idle_since_seconds": since})
