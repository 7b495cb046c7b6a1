"""Messages that a command sends once: the end of a run, and doctor's test."""

import os
import threading
import time
from collections.abc import Sequence
from urllib.parse import urlencode

from gpumon.alerts.messages import Level, Message
from gpumon.alerts.receivers import Receiver
from gpumon.config.settings import Settings
from gpumon.jobs.summary import RunSummary
from gpumon.model.errors import Failure
from gpumon.model.formats import counted, duration, energy, percent
from gpumon.model.periods import local_time
from gpumon.sources.system import user_name

SEND_SECONDS, RETRY_SECONDS = 10.0, 2.0


def run_message(summary: RunSummary, settings: Settings) -> Message:
    run, total, verdict = summary.run, summary.total, summary.verdict
    name, user = run.name or run.command, user_name(os.getuid())
    lines = [
        f"{name} of {user} ended with status {run.exit_status} on {run.host},"
        f" {duration(run.duration_seconds)} after its start at"
        f" {local_time(run.start_ns, '%Y-%m-%d %H:%M %Z')}. Its ID is {run.id}."
    ]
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
    return Message(topic, name, "\n".join(lines), level, link, user)


def trial_message(settings: Settings) -> Message:
    text = f"gpumon doctor on {settings.labels.host} sent this to test the way to you."
    user = user_name(os.getuid())
    return Message("Test", settings.labels.host, text, "info", settings.pages_url, user)


def send_now(receivers: Sequence[Receiver], message: Message) -> dict[Receiver, str]:
    """To all at once, trying for SEND_SECONDS. Returns what went wrong."""
    problems = {each: f"{each.name} did not answer in {SEND_SECONDS:g} s." for each in receivers}
    deadline = time.monotonic() + SEND_SECONDS

    def send(receiver: Receiver) -> None:
        while True:
            try:
                receiver.send(message)
            except Failure as error:
                problems[receiver] = str(error)
            else:
                del problems[receiver]
                return
            if time.monotonic() + RETRY_SECONDS > deadline:
                return
            time.sleep(RETRY_SECONDS)

    threads = [threading.Thread(target=send, args=[each], daemon=True) for each in receivers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(problems)
