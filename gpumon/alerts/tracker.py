"""Turns looks at the hosts into one message when a problem begins, and one when it ends."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpumon.alerts import conditions
from gpumon.alerts.conditions import TIME_FORM, Alert, Changes
from gpumon.alerts.messages import Level, Message
from gpumon.model.alert_rules import LOSS_SECONDS, AlertRule
from gpumon.model.formats import duration
from gpumon.model.periods import SECOND, local_time
from gpumon.queries.fleet import HostNow

END_NS = 6 * SECOND  # over one full sample: the first after a restart knows of no idleness
_LEVELS: dict[str, Level] = {"info": "info", "warning": "warning", "critical": "failure"}
_STORE_DOWN = Alert("store-down", "store", {})


class Tracker:
    def __init__(self, rules: Mapping[str, AlertRule], pages_url: str | None) -> None:
        self._rules, self._pages_url = rules, pages_url
        self._told: dict[str, Alert] = {}
        self._losses: dict[str, list[int]] = {}  # by host: points dropped, and when that last rose
        self._noticed_ns: dict[str, int] = {}
        self._gone_ns: dict[str, tuple[int, int]] = {}  # by the host's last sample, and by us

    def memory(self) -> dict[str, Any]:
        return {"told": list(self._told.values()), "losses": self._losses}

    def remember(self, memory: dict[str, Any]) -> None:
        told = (Alert(*alert) for alert in memory["told"])
        self._told = {alert.key: alert for alert in told if alert.rule in self._rules}
        self._losses = {host: [int(n), int(t)] for host, (n, t) in memory["losses"].items()}

    def look(self, hosts: Sequence[HostNow] | None, changes: Changes, now_ns: int) -> list[Message]:
        """With no `hosts`, the store could not be read."""
        by_name = {host.name: conditions.with_changes(host, changes) for host in hosts or ()}
        found = [_STORE_DOWN] if hosts is None else []
        for host in by_name.values():
            found += [*conditions.alerts_of(host, changes), *self._loss_alerts(host, now_ns)]
        holding = {alert.key: alert for alert in found if alert.rule in self._rules}
        self._noticed_ns = {key: self._noticed_ns.get(key, now_ns) for key in holding}
        self._gone_ns = {key: t for key, t in self._gone_ns.items() if key not in holding}
        messages = [self._begin(alert, now_ns) for alert in holding.values()]
        if hosts is not None:
            gone = [alert for alert in self._told.values() if alert.key not in holding]
            messages += [self._end(a, by_name.get(a.names.get("host", "")), now_ns) for a in gone]
        return list(filter(None, messages))

    def _loss_alerts(self, host: HostNow, now_ns: int) -> Iterator[Alert]:
        if (count := host.fields.get("dropped_points")) is None:
            return
        before, rose_ns = self._losses.get(host.name, [count, 0])
        rose_ns = now_ns if count and count != before else rose_ns  # a restart begins at 0
        self._losses[host.name] = [count, rose_ns]
        if now_ns - rose_ns < LOSS_SECONDS * SECOND:
            yield conditions.loss_alert(host)

    def _begin(self, alert: Alert, now_ns: int) -> Message | None:
        rule, told = self._rules[alert.rule], self._told.get(alert.key)
        if told and self._rules[told.rule].severity == rule.severity:
            self._told[alert.key] = told._replace(rule=alert.rule)  # as when a faulty GPU is lost
            return None
        noticed_ns = self._noticed_ns[alert.key]
        since_ns = min(alert.since_ns or noticed_ns, noticed_ns)
        if alert.rule == "held-but-idle":  # it may have worked between two looks
            since_ns = alert.since_ns or noticed_ns
        if now_ns - since_ns < rule.seconds * SECOND:
            return None
        self._told[alert.key] = alert._replace(since_ns=since_ns)
        when = f"{'Since' if alert.since_ns else 'Noticed'}: {local_time(since_ns, TIME_FORM)}."
        lines = [rule.summary.format(**alert.names), *alert.details, when, rule.remedy]
        user = alert.names["user"] if alert.rule == "held-but-idle" else None
        return self._message(alert, rule.title, lines, _LEVELS[rule.severity])._replace(user=user)

    def _end(self, alert: Alert, host: HostNow | None, now_ns: int) -> Message | None:
        if alert.rule != _STORE_DOWN.rule:
            if not host:  # it has been silent for so long that it is no longer listed
                del self._told[alert.key]
                return None
            if not conditions.can_tell(host, alert):
                self._gone_ns.pop(alert.key, None)
                return None
        seen_ns = host.seen_ns if host else now_ns
        first_seen_ns, ended_ns = self._gone_ns.setdefault(alert.key, (seen_ns, now_ns))
        if abs(seen_ns - first_seen_ns) < END_NS:
            return None
        del self._told[alert.key], self._gone_ns[alert.key]
        rule = self._rules[alert.rule]
        text = rule.ending or ""
        if host and "gpu" in alert.names and not conditions.gpu_of(host, alert):
            text = "GPU {gpu} of {host} is no longer listed."
        since_ns = alert.since_ns or ended_ns
        lasted = duration(max(0, ended_ns - since_ns) / SECOND)
        lines = [
            text.format(**alert.names),
            f"It was so for {lasted}, from {local_time(since_ns, TIME_FORM)}.",
        ]
        return self._message(alert, f"Ended: {rule.title}", lines, "success")

    def _message(self, alert: Alert, topic: str, lines: list[str], level: Level) -> Message:
        place = alert.names.get("host", "")
        if "gpu" in alert.names:
            place += f" GPU {alert.names['gpu']}"
        link = self._pages_url and self._pages_url + alert.page
        return Message(topic, place, "\n".join(lines), level, link)
