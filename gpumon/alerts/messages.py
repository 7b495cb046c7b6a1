"""Writes the messages: for an alert, for the end of a run, for a test, and for several at once."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple
from urllib.parse import urlencode

from gpumon.alerts.tracker import Transition
from gpumon.config.settings import Settings
from gpumon.jobs.summary import RunSummary
from gpumon.model.alert_rules import ALERT_RULES, Severity
from gpumon.model.formats import counted, duration, energy, percent
from gpumon.model.periods import SECOND, TimeForm, local_time
from gpumon.sources.system import user_name

Level = Literal["success", "info", "warning", "failure"]  # Apprise's names

MAX_IN_FULL = 5  # more messages than this are sent as a summary
MAX_HEADLINES = 20  # in a summary
_LEVEL_ORDER: tuple[Level, ...] = ("success", "info", "warning", "failure")
_LEVELS: dict[Severity, Level] = {"info": "info", "warning": "warning", "critical": "failure"}
_GPU_REMOVED = "GPU {gpu} of {host} is no longer listed."


class Message(NamedTuple):
    """What is sent to a receiver."""

    topic: str
    place: str
    headline: str  # one line that stands for the whole message in a summary
    text: str  # the whole message
    level: Level
    link: str | None = None
    user: str | None = None  # the value for {user} in a receiver's URL

    @property
    def title(self) -> str:
        return f"{self.topic}: {self.place}" if self.place else self.topic

    @property
    def body(self) -> str:
        return f"{self.text}\n{self.link}" if self.link else self.text


def alert_message(transition: Transition, pages_url: str | None) -> Message:
    """Returns the message for an alert that has fired or ended."""
    alert, rule = transition.alert, ALERT_RULES[transition.alert.rule]
    place = alert.names.get("host", "")
    if "gpu" in alert.names:
        place += f" GPU {alert.names['gpu']}"
    link = pages_url and pages_url + alert.page
    since = local_time(transition.since_ns, TimeForm.DATE_SECOND_ZONE)
    if transition.ended_ns is not None:
        ending = _GPU_REMOVED if transition.is_gpu_removed else rule.ending or ""
        headline = ending.format(**alert.names)
        lasted = duration(max(0, transition.ended_ns - transition.since_ns) / SECOND)
        text = f"{headline}\nThe problem began at {since} and lasted {lasted}."
        return Message(f"Ended: {rule.title}", place, headline, text, "success", link)
    headline = rule.summary.format(**alert.names)
    lines = [
        headline,
        *([f"Why: {alert.reason}."] if alert.reason else []),
        *alert.details,
        f"{'Since' if alert.since_ns else 'Noticed'}: {since}.",
        rule.remedy,
    ]
    level, user = _LEVELS[rule.severity], alert.names["user"] if rule.notifies_user else None
    return Message(rule.title, place, headline, "\n".join(lines), level, link, user)


def run_message(summary: RunSummary, settings: Settings) -> Message:
    """Returns the message that `gpumon run` sends when its command has ended."""
    run, total, verdict = summary.run, summary.total, summary.verdict
    name, user = run.name or run.command, user_name(os.getuid())
    headline = (
        f"{name} of {user} ended with status {run.exit_status} on {run.host},"
        f" {duration(run.duration_seconds)} after its start at"
        f" {local_time(run.start_ns, TimeForm.DATE_MINUTE_ZONE)}. Its ID is {run.id}."
    )
    lines = [headline]
    if summary.gpus:
        lines.append(
            f"{counted(len(summary.gpus), 'GPU')};"
            f" utilization {percent(total.utilization_percent)};"
            f" energy {energy(total.energy_joules, total.energy_estimated)}."
        )
    lines.append(f"Verdict: {verdict.short}.")
    lines += [f"{each.heading}: {each.evidence} Try: {each.advice}" for each in verdict.findings]
    level: Level = "failure" if run.exit_status else "warning" if verdict.findings else "success"
    link = settings.pages_url and f"{settings.pages_url}job?{urlencode({'id': run.id})}"
    topic = "Run failed" if run.exit_status else "Run ended"
    return Message(topic, name, headline, "\n".join(lines), level, link, user)


def trial_message(settings: Settings) -> Message:
    """Returns the message that `gpumon doctor --send_test` sends."""
    host, user = settings.labels.host, user_name(os.getuid())
    text = f"This is a test message from gpumon doctor on {host}."
    return Message("Test", host, text, text, "info", settings.pages_url, user)


def combine(messages: Sequence[Message], pages_url: str | None) -> Message:
    """Returns one message for all: their full texts if they are few, or else a summary."""
    if len(messages) == 1:
        return messages[0]
    topics = Counter(message.topic for message in messages).most_common()
    title = ", ".join(f"{topic} ({count:,})" for topic, count in topics)
    level = max((message.level for message in messages), key=_LEVEL_ORDER.index)
    if len(messages) <= MAX_IN_FULL:
        return Message(title, "", title, "\n\n".join(message.body for message in messages), level)
    # The first message of each topic is given in full, because it has the advice.
    examples = {message.topic: message for message in reversed(messages)}
    others = [message for message in messages if message is not examples[message.topic]]
    others.sort(key=lambda message: -_LEVEL_ORDER.index(message.level))
    headlines = [message.headline for message in others[:MAX_HEADLINES]]
    if len(others) > MAX_HEADLINES:
        headlines.append(f"And {len(others) - MAX_HEADLINES:,} more.")
    texts = [*(examples[topic].text for topic, _ in topics), "\n".join(headlines)]
    return Message(title, "", title, "\n\n".join(texts), level, pages_url)
