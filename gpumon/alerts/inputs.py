"""Gives a notifier its inputs: the daemon's own samples, or the whole fleet from the store."""

import contextlib
import time
from collections.abc import Callable, Iterable

from gpumon.alerts.conditions import CHANGE_LEAD_NS, HealthChanges
from gpumon.alerts.notifier import Inputs, Notifier
from gpumon.config.settings import Settings
from gpumon.model.catalogue import AGENT, EVENT
from gpumon.model.errors import Failure
from gpumon.model.events import EventKind, is_health_change
from gpumon.model.periods import Period
from gpumon.model.points import Point
from gpumon.outputs.latest import Latest
from gpumon.queries.fleet import CLOCK_SKEW_NS, HostNow, host_now
from gpumon.sampling.sampler import Output, Tick
from gpumon.storage.choice import QUICK_QUERY_SECONDS, open_reader

MACHINE_CHECK_SECONDS, FLEET_CHECK_SECONDS = 1.0, 2.0
MAX_CHANGES = 10_000


class MachineAlerts(Output):
    """Sends the alerts of the daemon's own machine. It works without the store."""

    def __init__(self, settings: Settings) -> None:
        self._host, self._latest = settings.labels.host, Latest()
        self._changes: HealthChanges = {}
        scope = (settings.labels, sorted(settings.gpus))
        self._notifier = Notifier(settings, scope, self._read_inputs, MACHINE_CHECK_SECONDS)

    def write(self, tick: Tick, points: list[Point]) -> None:
        self._latest.write(tick, points)
        if events := [point for point in points if point.measurement == EVENT]:
            self._changes = {**self._changes, **_last_changes(events, self._host)}

    def close(self) -> None:
        self._notifier.close()

    def _read_inputs(self) -> Inputs:
        snapshot = self._latest.snapshot
        if not snapshot.tick or not (agents := snapshot.of(AGENT)):
            return [], {}
        host = host_now(self._host, snapshot.tick.time_ns, snapshot.points)
        return [host._replace(fields=agents[0].fields)], self._changes


def watch_fleet(settings: Settings, read_hosts: Callable[[], list[HostNow]]) -> Notifier:
    """Starts a notifier for every host in the store.

    `read_hosts` may return cached data, so the changes of health are read from the store directly.
    """

    def read_inputs() -> Inputs:
        now_ns = time.time_ns()
        recent = Period(now_ns - 2 * CHANGE_LEAD_NS, now_ns + CLOCK_SKEW_NS)
        try:
            hosts = read_hosts()
            with contextlib.closing(open_reader(settings, timeout=QUICK_QUERY_SECONDS)) as reader:
                events = reader.events(recent, MAX_CHANGES, [EventKind.HEALTH_CHANGED])
        except Failure:
            return None, {}
        return hosts, _last_changes(events)

    return Notifier(settings, "fleet", read_inputs, FLEET_CHECK_SECONDS)


def _last_changes(events: Iterable[Point], default_host: str = "") -> HealthChanges:
    return {
        (event.tag("host") or default_host, event.tag("uuid")): event
        for event in events
        if is_health_change(event)
        # The event of a GPU that has no UUID would get the key of its host.
        if event.tag("uuid") or not event.tag("gpu")
    }
