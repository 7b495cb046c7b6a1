"""Follows the alert conditions over time, and decides when an alert fires and when it ends."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.alerts import conditions
from gpumon.alerts.conditions import STORE_DOWN, Alert, HealthChanges
from gpumon.model.alert_rules import LOSS_SECONDS, AlertRule
from gpumon.model.periods import SECOND
from gpumon.queries.fleet import HostNow

# A condition must be absent for this long before its alert ends. The time is longer than one full
# sample, because the first full sample after a restart shows no idleness.
END_DELAY_NS = 6 * SECOND


class Transition(NamedTuple):
    """An alert has fired, or has ended."""

    alert: Alert
    since_ns: int  # when the condition began, or else when it was first noticed
    ended_ns: int | None = None  # None if the alert has fired
    is_gpu_removed: bool = False  # the alert has ended because the host no longer lists the GPU


class LossCount(NamedTuple):
    """A daemon's counter of dropped points, and the time at which the counter last rose."""

    dropped_points: int
    rose_ns: int


class _Absence(NamedTuple):
    """When the condition of a firing alert was first found to be absent."""

    sample_ns: int  # the time of the host's newest sample then
    noticed_ns: int  # this machine's time then


class Tracker:
    """Keeps the firing alerts, so that each problem fires once and ends once."""

    def __init__(self, rules: Mapping[str, AlertRule]) -> None:
        self._rules = rules
        self.firing: dict[str, Alert] = {}  # by key
        self.losses: dict[str, LossCount] = {}  # by host
        self._noticed_ns: dict[str, int] = {}
        self._absences: dict[str, _Absence] = {}

    def restore(self, firing: Iterable[Alert], losses: Mapping[str, LossCount]) -> None:
        """Continues from saved state. Alerts of rules that have been turned off are dropped."""
        self.firing = {alert.key: alert for alert in firing if alert.rule in self._rules}
        self.losses = dict(losses)

    def update(
        self, hosts: Sequence[HostNow] | None, changes: HealthChanges, now_ns: int
    ) -> list[Transition]:
        """Returns the alerts that fire or end now. `hosts` is None if the store cannot be read."""
        by_name = {host.name: conditions.with_health_changes(host, changes) for host in hosts or ()}
        found = [STORE_DOWN] if hosts is None else []
        for host in by_name.values():
            found += [*conditions.alerts_of(host, changes), *self._loss_alerts(host, now_ns)]
        active = {alert.key: alert for alert in found if alert.rule in self._rules}
        self._noticed_ns = {key: self._noticed_ns.get(key, now_ns) for key in active}
        self._absences = {key: each for key, each in self._absences.items() if key not in active}
        transitions = [self._fire(alert, now_ns) for alert in active.values()]
        if hosts is not None:
            absent = [alert for alert in self.firing.values() if alert.key not in active]
            for alert in absent:
                own_host = by_name.get(alert.names.get("host", ""))
                transitions.append(self._end(alert, own_host, now_ns))
        return list(filter(None, transitions))

    def _loss_alerts(self, host: HostNow, now_ns: int) -> Iterator[Alert]:
        if (count := host.fields.get("dropped_points")) is None:
            return
        before = self.losses.get(host.name, LossCount(count, 0))
        # A restart of the daemon sets the counter to 0, which is no loss.
        rose_ns = now_ns if count and count != before.dropped_points else before.rose_ns
        self.losses[host.name] = LossCount(count, rose_ns)
        if now_ns - rose_ns < LOSS_SECONDS * SECOND:
            yield conditions.loss_alert(host)

    def _fire(self, alert: Alert, now_ns: int) -> Transition | None:
        """Fires the alert if it has held long enough, and is new or has another severity."""
        rule, firing = self._rules[alert.rule], self.firing.get(alert.key)
        if firing and self._rules[firing.rule].severity == rule.severity:
            # The rule can still change, for example when a faulty GPU stops answering.
            self.firing[alert.key] = firing._replace(rule=alert.rule)
            return None
        noticed_ns = self._noticed_ns[alert.key]
        since_ns = alert.since_ns or noticed_ns
        # Only idleness can begin again unseen: the holder may have worked between two updates.
        if alert.rule != "held-but-idle":
            since_ns = min(since_ns, noticed_ns)
        if now_ns - since_ns < rule.seconds * SECOND:
            return None
        self.firing[alert.key] = alert._replace(since_ns=since_ns)
        return Transition(alert, since_ns)

    def _end(self, alert: Alert, host: HostNow | None, now_ns: int) -> Transition | None:
        """Ends the alert if its condition has been seen to be absent for END_DELAY_NS."""
        if alert.rule != STORE_DOWN.rule:
            if not host:  # the host has been silent for so long that it is no longer listed
                del self.firing[alert.key]
                return None
            if not conditions.is_observable(host, alert):
                self._absences.pop(alert.key, None)
                return None
        sample_ns = host.seen_ns if host else now_ns
        absence = self._absences.setdefault(alert.key, _Absence(sample_ns, now_ns))
        if abs(sample_ns - absence.sample_ns) < END_DELAY_NS:
            return None
        del self.firing[alert.key], self._absences[alert.key]
        return Transition(
            alert,
            since_ns=alert.since_ns or absence.noticed_ns,
            ended_ns=absence.noticed_ns,
            is_gpu_removed=bool(
                host and "gpu" in alert.names and not conditions.gpu_of(host, alert)
            ),
        )
