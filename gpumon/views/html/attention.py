"""What needs attention now, by the rules that also send the messages."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpumon.alerts.conditions import alerts_of, loss_alert
from gpumon.model.alert_rules import ALERT_RULES
from gpumon.model.formats import short_duration
from gpumon.queries.fleet import HostNow
from gpumon.views.html.page import Level

_NEED_REMEDY = ("agent-silent", "job-hang", "points-lost")


class Attention(NamedTuple):
    level: Level
    host: str
    title: str
    text: str
    page: str


def needing_attention(hosts: Sequence[HostNow], now_ns: int) -> list[Attention]:
    """The gravest first."""
    found = [each for host in hosts for each in _of_host(host, now_ns)]
    return sorted(found, key=lambda each: each.level != "bad")


def _of_host(host: HostNow, now_ns: int) -> Iterator[Attention]:
    alerts = {alert.key: alert for alert in alerts_of(host, {})}  # a job hangs on each of its GPUs
    losses = [loss_alert(host)] if host.fields.get("dropped_points") else []
    for alert in (*alerts.values(), *losses):
        rule = ALERT_RULES[alert.rule]
        if rule.severity == "info":
            continue
        title = rule.summary.format(**alert.names).rstrip(".")
        if host.is_silent:
            title = (
                f"{host.name} has been silent for {short_duration((now_ns - host.seen_ns) / 1e9)}"
            )
        if alert.rule == "points-lost":  # one look cannot tell whether it still does
            title = f"gpumon on {host.name} has lost points"
        # A reason says what to do, and the board has its own page.
        text = " ".join(alert.details[:1]).removeprefix("Why: ")
        text = f"{text[0].upper()}{text[1:]}" if text else ""
        text += f" {rule.remedy}" if alert.rule in _NEED_REMEDY else ""
        level: Level = "bad" if rule.severity == "critical" else "warn"
        yield Attention(level, host.name, title, text, alert.page)
    if not host.is_silent and not host.gpus and not host.health:
        text = "Its daemon runs, but reads no GPU. Run gpumon doctor there."
        yield Attention("warn", host.name, f"{host.name} shows no GPU", text, "health")
