"""Writes the messages: for an alert, for the end of a run, for a test, and for several at once."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple
from urllib.parse import urlencode

from gpumon.alerts.incidents import Transition
from gpumon.config.settings import Settings
from gpumon.jobs.summary import RunSummary
from gpumon.model.alert_rules import ALERT_RULES, FLAP_SECONDS, Severity
from gpumon.model.formats import counted, duration, energy, percent
from gpumon.model.periods import MINUTE_SECONDS, SECOND, TimeForm, local_time
from gpumon.sources.system import user_name

Level = Literal["success", "info", "warning", "failure"]  # Apprise's names

MAX_IN_FULL = 5  # more messages than this are sent as a summary
MAX_HEADLINES = 20  # in a summary
_LEVEL_ORDER: tuple[Level, ...] = ("success", "info", "warning", "failure")
_LEVELS: dict[Severity, Level] = {"info": "info", "warning": "warning", "critical": "failure"}
_GPU_REMOVED = "GPU {gpu} of {host} is no longer listed."
_FLAP_TIME = counted(FLAP_SECONDS // MINUTE_SECONDS, "minute")
_FLAPPING = (
    f"The problem flaps: it has come back within {_FLAP_TIME}. The next message comes when it gets"
    f" worse, or has been gone for {_FLAP_TIME}."
)
_LATE = "This message is late, and the problem has changed since."


class Message(NamedTuple):
    """What is sent to a receiver."""

    topic: str
    place: str
    headline: str  # one line that stands for the whole message in a summary
    text: str  # the whole message
    level: Level
    link: str | None = None
    user: str | None = None  # the value for {user} in a receiver's URL
    key: str | None = None  # of the alert whose present state the message gives
    # The message says only that a critical problem holds, so the next such message of its alert
    # may replace it before it is sent. This flag is not saved.
    is_plain_fault: bool = False
    stands_alone: bool = False  # it is never combined with other messages

    @property
    def title(self) -> str:
        return f"{self.topic}: {self.place}" if self.place else self.topic

    @property
    def body(self) -> str:
        return f"{self.text}\n{self.link}" if self.link else self.text


def alert_message(transition: Transition, pages_url: str | None) -> Message:
    """Returns the message that says what is news about an alert."""
    alert, rule = transition.alert, ALERT_RULES[transition.alert.rule]
    place = alert.names.get("host", "")
    if "gpu" in alert.names:
        place += f" GPU {alert.names['gpu']}"
    link = pages_url and pages_url + alert.page
    headline, level = rule.summary.format(**alert.names), _LEVELS[rule.severity]
    facts = [*([f"Why: {alert.reason}."] if alert.reason else []), *alert.details]
    if transition.is_past:
        headline = f"Earlier: {headline}"
        text = "\n".join([headline, *facts, _span(transition), "Its data has only just arrived."])
        return Message(f"Earlier: {rule.title}", place, headline, text, level, link)
    if transition.ended_ns is not None:
        ending = _GPU_REMOVED if transition.is_gpu_removed else rule.ending or ""
        headline = ending.format(**alert.names)
        text = f"{headline}\n{_span(transition)}"
        return Message(
            f"Ended: {rule.title}", place, headline, text, "success", link, key=alert.key
        )
    since = local_time(transition.since_ns, TimeForm.DATE_SECOND_ZONE)
    lines = [*facts, f"{'Since' if alert.since_ns else 'Noticed'}: {since}.", rule.remedy]
    topic, user = rule.title, alert.names["user"] if rule.notifies_user else None
    if flaps := transition.times > 1:
        topic, headline, lines = f"Flapping: {topic}", f"Again: {headline}", [_FLAPPING, *lines]
    is_plain_fault = level == "failure" and not flaps
    text = "\n".join([headline, *lines])
    return Message(topic, place, headline, text, level, link, user, alert.key, is_plain_fault)


def _span(transition: Transition) -> str:
    since = local_time(transition.since_ns, TimeForm.DATE_SECOND_ZONE)
    lasted = duration(max(0, (transition.ended_ns or 0) - transition.since_ns) / SECOND)
    if transition.times > 1:
        return f"The problem flapped: from {since}, it came {transition.times:,} times in {lasted}."
    return f"The problem began at {since} and lasted {lasted}."


def as_late(message: Message) -> Message:
    """Returns the form for a message that a newer message of its alert has overtaken."""
    return message._replace(
        topic=f"Late: {message.topic}",
        headline=f"Late: {message.headline}",
        text=f"{_LATE}\n{message.text}",
        key=None,
    )


def as_simulated(message: Message) -> Message:
    return message._replace(topic=f"SIMULATED {message.topic}")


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
    if total.cost is not None:
        lines.append(f"Cost: {summary.prices.money(total.cost)}.")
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


def combine_first(
    messages: Sequence[Message], pages_url: str | None, fits: Callable[[Message], bool]
) -> tuple[int, Message]:
    """Combines as many of the first messages as fit into one, and returns their number with it.

    A storm, which no summary could list anyway, stays one summary with fewer headlines.
    """
    if len(messages) > MAX_HEADLINES + len({message.topic for message in messages}):
        for headlines in range(MAX_HEADLINES, -1, -1):
            if fits(summary := combine(messages, pages_url, headlines)):
                break
        return len(messages), summary
    for count in range(len(messages), 0, -1):
        if fits(combined := combine(messages[:count], pages_url)):
            break
    return count, combined


def combine(
    messages: Sequence[Message], pages_url: str | None, max_headlines: int = MAX_HEADLINES
) -> Message:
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
    headlines = [message.headline for message in others[:max_headlines]]
    if len(others) > max_headlines:
        headlines.append(f"And {len(others) - max_headlines:,} more.")
    texts = [*(examples[topic].text for topic, _ in topics), "\n".join(headlines)]
    return Message(title, "", title, "\n\n".join(texts), level, pages_url)
