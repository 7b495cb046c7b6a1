"""Turns Settings into a running recording. The one place that wires the parts together."""

import time
from collections.abc import Sequence, Set

from gpumon import __version__
from gpumon.accounting.holders import by_owner
from gpumon.accounting.ledger import without_listing
from gpumon.config.locks import fingerprint
from gpumon.config.settings import Settings
from gpumon.health.client import HealthClient
from gpumon.model.catalogue import AGENT, GPU, SCHEMA_VERSION, STORED_NAMES
from gpumon.model.errors import log
from gpumon.model.events import is_health_change
from gpumon.model.points import Fields, Point, printable, valid_fields
from gpumon.recording import shared_sampler
from gpumon.recording.books import Books
from gpumon.recording.gpu_numbers import GpuNumbers
from gpumon.recording.saved_clock import SavedClock
from gpumon.sampling.sampler import Output, Subscription, Tick
from gpumon.sampling.schedule import FULL_INTERVAL, Depth
from gpumon.sources.connection import Connection
from gpumon.storage.batcher import Batcher
from gpumon.storage.store import Status, Store

STOP_SECONDS = 4.0


def further_outputs(settings: Settings) -> list[tuple[Store, float]]:
    """Each with its flush interval."""
    outputs: list[tuple[Store, float]] = []
    if settings.csv:
        from gpumon.outputs.csv_file import CsvFile

        outputs.append((CsvFile(settings.csv, settings.labels), 0))
    if settings.visdom:
        from gpumon.outputs.visdom import Visdom

        outputs.append((Visdom(settings.visdom), 0))
    return outputs


def listeners(settings: Settings) -> list[Output]:
    if not settings.prometheus:
        return []
    from gpumon.outputs.prometheus.exporter import Exporter

    labels, interval = settings.labels, settings.polling_interval
    return [Exporter(settings.prometheus, labels, interval, settings.dcgm_names)]


class Recorder:
    """Feeds stores and sinks from the shared sampler, from `start` until `stop`.

    Only the daemon stores the ledger, health and the agent's own points, so that nothing counts
    twice or is overwritten. An `observer` gives health to a recording that shares no store.
    """

    def __init__(
        self,
        settings: Settings,
        stores: Sequence[tuple[Store, float]] = (),
        sinks: Sequence[Output] = (),
        is_daemon: bool = False,
        full_interval: float = FULL_INTERVAL,
        observer: HealthClient | None = None,
    ) -> None:
        self.settings = settings
        self.subscription = Subscription(
            *(self, settings.polling_interval, full_interval, settings.gpus, is_daemon),
            reads_energy=not is_daemon or bool(settings.csv),  # a log has it in each row
        )
        self.connection: Connection | None = None  # None in the demo
        self._batchers = [Batcher(store, flush_interval) for store, flush_interval in stores]
        self._outputs = sinks
        self._books = Books(settings) if is_daemon else None
        self._observer = HealthClient(settings) if is_daemon else observer
        self._clock: SavedClock | None = None
        if is_daemon:
            name = fingerprint(settings.endpoint, settings.labels)
            self._clock = SavedClock(settings.state_folder, name)
            self.subscription.past = self._clock.load()
        self._numbering = GpuNumbers(settings.demo)
        self._shadowed = STORED_NAMES & dict(settings.tags).keys()
        if self._shadowed and stores:
            names = ", ".join(sorted(self._shadowed))
            log.warning("gpumon's own %s is not stored, as a tag of yours has its name.", names)

    def start(self) -> None:
        self.connection = shared_sampler.subscribe(self.subscription, self.settings.demo)

    def stop(self, last_sample: bool = True) -> None:
        """Takes a last sample and flushes it, within STOP_SECONDS whatever hangs."""
        deadline = time.monotonic() + STOP_SECONDS
        shared_sampler.unsubscribe(self.subscription, last_sample)
        if self._books:
            self._store(Tick(time.time_ns(), time.monotonic(), Depth.EVENTS), self._books.finish())
        for batcher in self._batchers:
            batcher.finish(deadline)
        for output in self._outputs:
            output.close()
        for batcher in self._batchers:
            batcher.join()
        if self._books:
            self._books.close()
        if self._clock:
            self._clock.close(self.subscription.past)
        if self._observer:
            self._observer.close()

    def emit(self, event: Point) -> None:
        """Stores an event that the caller has made."""
        self._store(Tick(event.time_ns, time.monotonic(), Depth.EVENTS), [event])

    def statuses(self) -> list[Status]:
        return [batcher.status() for batcher in self._batchers]

    def write(self, tick: Tick, points: list[Point]) -> None:
        points = by_owner(points, anonymous=self.settings.no_owners)
        if self._books and self._books.are_ours(tick):
            points, past = self._books.keep(tick, points)
            stored = points + past
            if tick.depth is not Depth.FULL and self.settings.polling_interval > FULL_INTERVAL:
                # Or the store would call a faulty GPU healthy until the next tick.
                self.subscription.is_urgent |= any(map(is_health_change, points))
        else:
            if tick.depth is Depth.READINGS:
                points = without_listing(points)
            stored = _without(points, {"xid_errors"})
            points = self._observer.complete(tick, points) if self._observer else stored
            stored = stored if self._books else points
        if not points and tick.depth is Depth.EVENTS:
            return
        if self._books and tick.depth is Depth.FULL:
            agent = self._agent_point(tick, points, self._books.host_fields())
            points, stored = [*points, agent], [*stored, agent]
        if not self._books:
            stored, points = self._numbering.apply(stored), self._numbering.apply(points)
        self._store(tick, stored)
        if self._clock:
            self._clock.keep(self.subscription.past)
        for output in self._outputs:
            try:
                output.write_stored(tick, stored)
                output.write(tick, points)
            except Exception as error:
                self.subscription.errors.note(output, error)

    def _store(self, tick: Tick, points: list[Point]) -> None:
        for batcher in self._batchers:
            batcher.write(tick, _without(points, self._shadowed))

    def _agent_point(self, tick: Tick, points: list[Point], host: Fields) -> Point:
        ups = [point.fields["up"] for point in points if point.measurement == GPU]
        statuses, errors = self.statuses(), self.subscription.errors
        problems = [status.problem for status in statuses if status.problem]
        readings = {
            "driver_up": any(ups) or bool(self.connection and self.connection.is_up),
            "gpus_up": ups.count(1),
            "gpus_down": ups.count(0),
            "missed_ticks": self.subscription.schedule.missed,
            "spool_bytes": sum(status.backlog_bytes for status in statuses),
            "dropped_points": sum(status.dropped for status in statuses),
            "failing_outputs": len(problems),
            "part_errors": errors.count,
            "problem_reason": printable(" ".join(problems) or errors.last or "") or None,
            "polling_interval_seconds": self.settings.polling_interval,
            "schema_version": SCHEMA_VERSION,
            "gpumon_version": __version__,
        }
        return Point(AGENT, (), valid_fields(AGENT, readings | host), tick.time_ns)


def _without(points: list[Point], names: Set[str]) -> list[Point]:
    """Leaves out these fields and tags."""
    if not names:
        return points
    return [
        point._replace(
            tags=tuple(tag for tag in point.tags if tag[0] not in names),
            fields={name: value for name, value in point.fields.items() if name not in names},
        )
        for point in points
    ]
