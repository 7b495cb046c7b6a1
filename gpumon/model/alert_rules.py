"""What is worth telling someone. Notifications, and Grafana's and Prometheus's rules, follow it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpumon.model.periods import HOUR_SECONDS, MINUTE_SECONDS

Severity = Literal["info", "warning", "critical"]

LEAST_IDLE_BYTES = 256 * 2**20  # the first release stored display servers as holders
LOSS_SECONDS = 5 * MINUTE_SECONDS  # points are being lost if some were in this time
_SEE_HEALTH = "gpumon health says why, and what to do."


class AlertRule(NamedTuple):
    """Its texts may name a {host}, a {gpu}, a {user} and a {command}."""

    title: str
    severity: Severity
    seconds: float  # for which it must hold
    summary: str
    remedy: str
    ending: str | None = None  # None if gpumon itself sends no message for it


ALERT_RULES = {
    "gpu-down": AlertRule(
        "GPU down",
        "critical",
        0,
        "GPU {gpu} of {host} does not answer.",
        "Look for an Xid in dmesg, drain the host, then reset the GPU or reboot.",
        "GPU {gpu} of {host} has recovered.",
    ),
    "gpu-missing": AlertRule(
        "GPU missing",
        "critical",
        5 * MINUTE_SECONDS,
        "{host} has fewer GPUs than in the last 24 hours, or no working driver.",
        "Run gpumon doctor there and compare with lspci. A GPU removed on purpose clears in a day.",
    ),
    "agent-silent": AlertRule(
        "Agent silent",
        "critical",
        2 * MINUTE_SECONDS,
        "No sample has come from {host} for some time.",
        "Check the host, its clock, gpumon's log and the way to the server."
        " A host retired on purpose clears in a day or two.",
        "{host} is heard from again.",
    ),
    "gpu-faulty": AlertRule(
        "GPU faulty",
        "critical",
        0,
        "GPU {gpu} of {host} is faulty, and should get no work.",
        _SEE_HEALTH,
        "GPU {gpu} of {host} is no longer faulty.",
    ),
    "gpu-degraded": AlertRule(
        "GPU degraded",
        "warning",
        0,
        "GPU {gpu} of {host} works, but slower or at some risk.",
        _SEE_HEALTH,
        "GPU {gpu} of {host} is no longer degraded.",
    ),
    "host-faulty": AlertRule(
        "Host faulty",
        "critical",
        0,
        "{host} has a fault of its driver or an NVSwitch, or lacks a GPU.",
        _SEE_HEALTH,
        "{host} is no longer faulty.",
    ),
    "job-hang": AlertRule(
        "Job hangs",
        "warning",
        0,
        "{command} of {user} seems to hang on {host}.",
        "gpumon job ID names the rank that differs, and py-spy shows where each waits."
        " gpumon never ends a job.",
        "{command} of {user} no longer hangs on {host}.",
    ),
    "held-but-idle": AlertRule(
        "Held but idle",
        "info",
        HOUR_SECONDS,
        "{user} holds GPU {gpu} of {host} with {command}, which does no work on it.",
        "If it is no longer needed, its owner should stop the process or the notebook's kernel.",
        "{user} no longer holds GPU {gpu} of {host} idle.",
    ),
    "points-lost": AlertRule(
        "Points lost",
        "warning",
        0,
        "gpumon on {host} is losing points.",
        "Its log says why, and gpumon doctor checks the store.",
        "gpumon on {host} has stopped losing points.",
    ),
    "backlog-growing": AlertRule(
        "Backlog growing",
        "warning",
        5 * MINUTE_SECONDS,
        "The spool on {host} grows: the server takes points more slowly than they come.",
        "Check the server's load and disk, and gpumon's log. Points are lost at --spool_limit.",
    ),
    "store-down": AlertRule(
        "Store down",
        "critical",
        2 * MINUTE_SECONDS,
        "gpumon serve cannot read the store, and so sees no fault.",
        "Check the server. The log of gpumon serve has the cause.",
        "gpumon serve reads the store again.",
    ),
}


def chosen_rules(changes: Iterable[tuple[str, float | None]]) -> dict[str, AlertRule]:
    """A change is a rule's name with its new duration, or with None to turn it off."""
    seconds = {name: rule.seconds for name, rule in ALERT_RULES.items()} | dict(changes)
    return {
        name: ALERT_RULES[name]._replace(seconds=duration)
        for name, duration in seconds.items()
        if duration is not None
    }
