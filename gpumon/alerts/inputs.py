"""Where a notifier's hosts come from: the daemon's own samples, or the store."""

import contextlib
import time
from collections.abc import Callable, Iterable

from gpumon.alerts.conditions import CHANGE_LEAD_NS, Changes
from gpumon.alerts.notifier import Notifier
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

OWN_PAUSE, FLEET_PAUSE = 1.0, 2.0
MAX_CHANGES = 10_000


class MachineAlerts(Output):
    """The daemon's, of its own machine."""

    def __init__(self, settings: Settings) -> None:
        self._host, self._latest = settings.labels.host, Latest()
        self._changes: Changes = {}
        role = (settings.labels, sorted(settings.gpus))
        self._notifier = Notifier(settings, role, self._survey, OWN_PAUSE)

    def write(self, tick: Tick, points: list[Point]) -> None:
        self._latest.write(tick, points)
        if events := [point for point in points if point.measurement == EVENT]:
            self._changes = {**self._changes, **_last_changes(events, self._host)}

    def close(self) -> None:
        self._notifier.close()

    def _survey(self) -> tuple[list[HostNow], Changes]:
        snapshot = self._latest.snapshot
        if not snapshot.tick or not (agents := snapshot.of(AGENT)):
            return [], {}
        host = host_now(self._host, snapshot.tick.time_ns, snapshot.points)
        return [host._replace(fields=agents[0].fields)], self._changes


def watch_fleet(settings: Settings, fleet: Callable[[], list[HostNow]]) -> Notifier:
    """`fleet` may be some seconds old, so changes of health are asked for apart."""

    def survey() -> tuple[list[HostNow] | None, Changes]:
        now_ns = time.time_ns()
        recent = Period(now_ns - 2 * CHANGE_LEAD_NS, now_ns + CLOCK_SKEW_NS)
        try:
            hosts = fleet()
            with contextlib.closing(open_reader(settings, timeout=QUICK_QUERY_SECONDS)) as reader:
                events = reader.events(recent, MAX_CHANGES, [EventKind.HEALTH_CHANGED])
        except Failure:
            return None, {}
        return hosts, _last_changes(events)

    return Notifier(settings, "fleet", survey, FLEET_PAUSE)


def _last_changes(events: Iterable[Point], host: str = "") -> Changes:
    return {
        (each.tag("host") or host, each.tag("uuid")): each
        for each in events
        if is_health_change(each)
        if each.tag("uuid") or not each.tag("gpu")  # or it would pass for the machine's
    }
