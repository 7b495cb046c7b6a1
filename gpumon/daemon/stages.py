"""The stages that only the daemon has."""

import math
from collections import deque

from gpumon import __version__
from gpumon.config.settings import Settings
from gpumon.health.client import HealthClient
from gpumon.health.evaluator import VERDICT_FIELDS
from gpumon.health.stage import MAX_RETRIED
from gpumon.model.catalogue import AGENT, EVENT, GPU, SCHEMA_VERSION
from gpumon.model.events import DRAIN_KINDS, DRIVER_KINDS, EventKind, is_health_change
from gpumon.model.periods import SECOND
from gpumon.model.points import Point, printable, valid_fields
from gpumon.recording.recorder import Recorder
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.sampler import Subscription, Tick
from gpumon.sampling.schedule import Depth

TAKEOVER_SECONDS = 10  # from the leader's last sample to the next leader's first, at the most


class AgentStage(Stage):
    """Adds the daemon's report on itself to a full sample. It counts the failures before it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._started_seconds = math.inf

    def process(self, sample: Sample) -> Sample:
        if sample.tick.depth is not Depth.FULL:
            return sample
        # The clock may be set back.
        self._started_seconds = min(self._started_seconds, sample.tick.time_ns / SECOND)
        recorder, subscription = self._recorder, self._recorder.subscription
        ups = [point.fields["up"] for point in sample.points if point.measurement == GPU]
        statuses, errors = recorder.statuses(), subscription.errors
        problems = [status.problem for status in statuses if status.problem]
        readings = {
            "driver_up": any(ups) or bool(recorder.connection and recorder.connection.is_up),
            "gpus_up": ups.count(1),
            "gpus_down": ups.count(0),
            "missed_ticks": subscription.schedule.missed,
            "spool_bytes": sum(status.backlog_bytes for status in statuses),
            "dropped_points": sum(status.dropped for status in statuses),
            "failing_outputs": len(problems),
            "part_errors": errors.count,
            "problem_reason": printable(" ".join(problems) or errors.last or "") or None,
            "polling_interval_seconds": recorder.settings.polling_interval,
            "agent_started_seconds": self._started_seconds,
            "schema_version": SCHEMA_VERSION,
            "gpumon_version": __version__,
        }
        fields = valid_fields(AGENT, readings | sample.agent_fields)
        agent = Point(AGENT, (), fields, sample.tick.time_ns)
        return sample._replace(points=[*sample.points, agent])


class UrgentSampleStage(Stage):
    """Asks for a full sample after a change of health, a drain or a resume.

    With a long polling interval, the store would otherwise call a faulty GPU healthy for that long.
    """

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def process(self, sample: Sample) -> Sample:
        if sample.tick.depth is not Depth.FULL and any(map(_changes_state, sample.points)):
            self._subscription.is_urgent = True
        return sample


def _changes_state(point: Point) -> bool:
    return is_health_change(point) or (
        point.measurement == EVENT and point.tag("kind") in DRAIN_KINDS
    )


class StandbyHealthStage(HealthClient):
    """Shows health in the outputs of a daemon that is not the leader. Only the leader stores it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._xids: deque[tuple[float, Point]] = deque(maxlen=MAX_RETRIED)
        self._driver_events: list[Point] = []

    def process(self, sample: Sample) -> Sample:
        for point in sample.points:
            if point.measurement == EVENT and point.tag("kind") == EventKind.XID:
                self._xids.append((sample.tick.monotonic, point))
            elif point.measurement == EVENT and point.tag("kind") in DRIVER_KINDS:
                self._driver_events = [*self._driver_events[-1:], point]
        unstored = frozenset([*VERDICT_FIELDS, "xid_errors", "gpu_state"])
        return super().process(sample)._replace(unstored_gpu_fields=unstored)

    def recent_events(self, tick: Tick) -> list[Point]:
        """Returns the driver's state, and the Xids that may have come after the leader's stop."""
        recent = (xid for at, xid in self._xids if tick.monotonic - at <= TAKEOVER_SECONDS)
        return [*self._driver_events, *recent]
