"""Turns Settings into a running recording. The one place that wires the parts together."""

import time
from collections.abc import Sequence
from typing import IO

from gpumon import __version__
from gpumon.accounting.holders import by_owner
from gpumon.accounting.ledger import Ledger
from gpumon.agent import shared_sampler
from gpumon.config.settings import Settings
from gpumon.model.catalogue import AGENT, GPU, SCHEMA_VERSION
from gpumon.model.errors import WarnOnce
from gpumon.model.points import Point, valid_fields
from gpumon.sampling.sampler import Output, Sink, Subscription, Tick
from gpumon.sampling.schedule import FULL_INTERVAL, Depth
from gpumon.sources.connection import Connection
from gpumon.storage.batcher import Batcher
from gpumon.storage.locks import fingerprint, try_lock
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
    from gpumon.outputs.prometheus import Exporter

    return [Exporter(settings.prometheus, settings.labels, settings.polling_interval)]


class Recorder:
    """Feeds stores and sinks from the shared sampler, from `start` until `stop`.

    Only the daemon writes the ledger and the agent's own points, so that nothing counts twice.
    """

    def __init__(
        self,
        settings: Settings,
        stores: Sequence[tuple[Store, float]] = (),
        sinks: Sequence[Output] = (),
        is_daemon: bool = False,
        full_interval: float = FULL_INTERVAL,
    ) -> None:
        self.settings = settings
        self.subscription = Subscription(
            self, settings.polling_interval, full_interval, settings.gpus
        )
        self.connection: Connection | None = None  # None in the demo
        self._batchers = [Batcher(store, flush_interval) for store, flush_interval in stores]
        self._outputs = sinks
        self._sinks: list[Sink] = [*self._batchers, *sinks]
        self._bookkeeper = _Bookkeeper(settings) if is_daemon else None

    def start(self) -> None:
        self.connection = shared_sampler.subscribe(self.subscription, self.settings.demo)

    def stop(self) -> None:
        """Takes a last sample and flushes it, within STOP_SECONDS whatever hangs."""
        deadline = time.monotonic() + STOP_SECONDS
        shared_sampler.unsubscribe(self.subscription)
        for batcher in self._batchers:
            batcher.finish(deadline)
        for output in self._outputs:
            output.close()
        for batcher in self._batchers:
            batcher.join()
        if self._bookkeeper:
            self._bookkeeper.close()

    def emit(self, event: Point) -> None:
        """Stores an event that the caller has made."""
        for batcher in self._batchers:
            batcher.write(Tick(event.time_ns, time.monotonic(), Depth.EVENTS), [event])

    def statuses(self) -> list[Status]:
        return [batcher.status() for batcher in self._batchers]

    def write(self, tick: Tick, points: list[Point]) -> None:
        points = by_owner(points, anonymous=self.settings.no_owners)
        if self._bookkeeper:
            points = self._bookkeeper.book(tick, points)
            if tick.depth is Depth.FULL:
                points.append(self._agent_point(tick, points))
        for sink in self._sinks:
            sink.write(tick, points)

    def _agent_point(self, tick: Tick, points: list[Point]) -> Point:
        ups = [point.fields["up"] for point in points if point.measurement == GPU]
        statuses = self.statuses()
        readings = {
            "driver_up": any(ups) or bool(self.connection and self.connection.is_up),
            "gpus_up": ups.count(1),
            "gpus_down": ups.count(0),
            "missed_ticks": self.subscription.schedule.missed,
            "spool_bytes": sum(status.backlog_bytes for status in statuses),
            "dropped_points": sum(status.dropped for status in statuses),
            "polling_interval_seconds": self.settings.polling_interval,
            "schema_version": SCHEMA_VERSION,
            "gpumon_version": __version__,
        }
        return Point(AGENT, (), valid_fields(AGENT, readings), tick.time_ns)


class _Bookkeeper:
    """Of twin daemons, one keeps the ledger: their first and last intervals would overlap."""

    def __init__(self, settings: Settings) -> None:
        self._ledger = Ledger(settings.polling_interval)
        twins = (
            settings.endpoint,
            settings.labels,
            sorted(settings.gpus),
            settings.polling_interval,
        )
        self._path = settings.state_folder / f"ledger-{fingerprint(*twins)}.lock"
        self._lock: IO[bytes] | None = None
        self._standby = WarnOnce()
        self._claim()

    def book(self, tick: Tick, points: list[Point]) -> list[Point]:
        if self._standby.message and tick.depth is Depth.FULL:
            self._claim()
        return points if self._standby.message else self._ledger.book(tick, points)

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    def _claim(self) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = try_lock(self._path)
        except OSError:
            return  # with no state folder, a twin's points still overwrite ours on the grid
        if self._lock:
            self._standby.end("The other gpumon has stopped; this one now keeps the ledger.")
        else:
            self._standby.begin("Another gpumon runs with the same settings, and keeps the ledger.")
