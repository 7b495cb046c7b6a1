"""Lists the problems that need attention now, by the same rules that send the alerts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpumon.alerts.conditions import Alert, alerts_of, gpu_of, loss_alert
from gpumon.model.alert_rules import ALERT_RULES
from gpumon.model.formats import short_duration
from gpumon.model.host_faults import blocks_its_gpus
from gpumon.model.periods import SECOND
from gpumon.queries.fleet import HostNow
from gpumon.views.availability_text import unlisted_text
from gpumon.views.fleet_text import NO_DAEMON, unknown_health_reasons
from gpumon.views.health_wording import as_sentence, drain_phrase, health_phrase
from gpumon.views.html.links import Address, board_address, host_address, owner_address
from gpumon.views.html.page import Level

LEVEL_ORDER: tuple[Level, ...] = ("bad", "warn", "info")


class Attention(NamedTuple):
    """One entry of the list "Needs attention"."""

    level: Level
    host: str
    rule: str | None  # None if no alert rule covers the problem
    title: str
    text: str
    page: str
    lacks_daemon: bool = False  # the Fleet page gives this a place of its own

    @property
    def address(self) -> Address:
        """The Health page says no more than this entry, so the host's page takes its place."""
        return host_address(self.host) if self.page == "health" else Address.parse(self.page)


def needing_attention(hosts: Sequence[HostNow], now_ns: int) -> list[Attention]:
    """Returns the problems of all hosts, the critical ones first."""
    problems = [problem for host in hosts for problem in _problems_of(host, now_ns)]
    return sorted(problems, key=lambda problem: LEVEL_ORDER.index(problem.level))


def _problems_of(host: HostNow, now_ns: int) -> Iterator[Attention]:
    # A job that hangs gives the same alert on each of its GPUs.
    alerts = list({alert.key: alert for alert in alerts_of(host, {})}.values())
    if host.fields.get("dropped_points"):
        alerts.append(loss_alert(host))
    for alert in alerts:
        if ALERT_RULES[alert.rule].severity != "info":
            yield _entry(host, alert, now_ns)
    for gpu in (gpu for gpu in host.gpus if gpu.is_drained):
        title, phrase = (
            f"GPU {gpu.tags.get('gpu')} of {host.name} is drained",
            drain_phrase(gpu.fields),
        )
        page = str(board_address(gpu.tags.get("uuid")) or "health")
        yield Attention("info", host.name, None, title, f"It is {phrase}", page)
    for gpu in (gpu for gpu in host.gpus if gpu.has_unlisted_use):
        title = f"GPU {gpu.tags.get('gpu')} of {host.name} is in use with no process"
        text = as_sentence(unlisted_text(gpu).rstrip("."))
        yield Attention("info", host.name, None, title, text, "health")
    for name, reason in (unknown := list(unknown_health_reasons(host))):
        # A machine that is still starting needs nothing done.
        level: Level = "info" if host.gpus or blocks_its_gpus(host.fields) else "warn"
        title = f"{name} is {health_phrase(None)}"
        yield Attention(
            level, host.name, None, title, as_sentence(reason), "health", reason == NO_DAEMON
        )
    if host.ahead_ns and not host.is_silent:
        title = f"The clock of {host.name} is {short_duration(host.ahead_ns / SECOND)} ahead"
        text = "Its times and durations are wrong by that much. Synchronize its clock."
        yield Attention("warn", host.name, None, title, text, str(host_address(host.name)))
    if not host.is_silent and not host.gpus and not host.health and not unknown:
        text = "The daemon runs, but reads no GPU. Run gpumon doctor on this host."
        yield Attention("warn", host.name, None, f"{host.name} shows no GPU", text, "health")


def _entry(host: HostNow, alert: Alert, now_ns: int) -> Attention:
    rule = ALERT_RULES[alert.rule]
    silent_for = short_duration((now_ns - host.seen_ns) / SECOND)
    title = (rule.page_title or rule.summary).format(**alert.names, silent_for=silent_for)
    # A reason already says what to do, so it needs no remedy.
    sentences = [as_sentence(alert.reason)] if alert.reason else [*alert.details[:1], rule.remedy]
    level: Level = "bad" if rule.severity == "critical" else "warn"
    page = alert.page
    if alert.rule == "agent-silent" and host.ahead_ns:
        title = f"{host.name} may be down: its clock is ahead"
    elif alert.rule == "job-hang":
        job = _hanging_job(host, alert)
        hints = ["Its page names the rank that differs."] if job else []
        page, sentences = job or page, [*alert.details[:1], *hints, "gpumon never ends a job."]
    return Attention(level, host.name, alert.rule, title.rstrip("."), " ".join(sentences), page)


def _hanging_job(host: HostNow, alert: Alert) -> str | None:
    """Returns the address of the job, unless its owner is hidden."""
    gpu = gpu_of(host, alert)
    for holder in gpu.holders if gpu else ():
        if round(holder.fields.get("hang_since_seconds", 0) * SECOND) == alert.since_ns:
            address = owner_address(holder, host.name)
            return str(address) if address else None
    return None
