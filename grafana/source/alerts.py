"""Grafana's alert rules. They cannot use variables, so start.sh puts the series name in."""

from typing import NamedTuple

from gpumon.model.states import Health

SERIES, DATASOURCE = "gpuseries", "gpumon-influxdb"
MINUTE, DAY = 60, 86_400
GPU = "GPU {{ .Labels.gpu }} of {{ .Labels.host }}"
HOST = "{{ .Labels.host }}"
PER_GPU, PER_HOST = 'GROUP BY "host", "gpu", "uuid"', 'GROUP BY "host"'
RETIRED = ("hardware-xid", "reset-needed", "thermal-throttling")  # Grafana would keep them


class Rule(NamedTuple):
    title: str
    severity: str
    query: str
    looks_back: int
    fires_if: tuple[str, float]  # on the last value of each series
    pending: str
    summary: str
    remedy: str


def _select(value, suffix, rest):
    return f'SELECT {value} FROM "{SERIES}{suffix}" WHERE $timeFilter {rest}'


def _gpus_at(health):
    """One that is down has an alert of its own."""
    return _select('count("health")', "", f'AND "up" = 1 AND "health" = {health:d} {PER_GPU}')


RULES = {
    "gpu-down": Rule(
        "GPU down",
        "critical",
        _select('last("up")', "", PER_GPU),
        2 * MINUTE,
        ("lt", 1),
        "1m",
        f"{GPU} does not answer.",
        "Look for an Xid in dmesg, drain the host, then reset the GPU or reboot.",
    ),
    "gpu-missing": Rule(
        "GPU missing",
        "critical",
        _select(
            'max("gpus_up") - last("gpus_up") - last("gpus_down") + 1 - last("driver_up")',
            "_agent",
            PER_HOST,
        ),
        DAY,
        ("gt", 0),
        "5m",
        f"{HOST} has fewer GPUs than in the last 24 hours, or no working driver.",
        "Run gpumon doctor there and compare with lspci. A GPU removed on purpose clears in a day.",
    ),
    "agent-silent": Rule(
        "Agent silent",
        "critical",
        # The newest minute may have only just begun, so three are taken together.
        _select(
            'moving_average(count("gpus_up"), 3)', "_agent", 'GROUP BY time(1m), "host" fill(0)'
        ),
        DAY,
        ("lt", 0.1),
        "2m",
        f"No sample has come from {HOST} for several minutes.",
        "Check the host, its clock, gpumon's log and the way to the server."
        " A host retired on purpose clears in a day.",
    ),
    "gpu-faulty": Rule(
        "GPU faulty",
        "critical",
        _gpus_at(Health.FAULTY),
        2 * MINUTE,
        ("gt", 0),
        "0s",
        f"{GPU} is faulty, and should get no work.",
        "The Health dashboard and gpumon health say why, and what to do.",
    ),
    "gpu-degraded": Rule(
        "GPU degraded",
        "warning",
        _gpus_at(Health.DEGRADED),
        2 * MINUTE,
        ("gt", 0),
        "5m",
        f"{GPU} works, but slower or at some risk.",
        "The Health dashboard and gpumon health say why, and what to do.",
    ),
    "host-faulty": Rule(
        "Host faulty",
        "critical",
        _select('last("host_health")', "_agent", f'AND "driver_up" = 1 {PER_HOST}'),
        2 * MINUTE,
        ("gt", Health.DEGRADED.value),
        "0s",
        f"{HOST} has a fatal NVSwitch error, or a GPU that its driver lacks.",
        "The Health dashboard and gpumon health say why, and what to do.",
    ),
    "held-but-idle": Rule(
        "Held but idle",
        "info",
        # The floor keeps a display server from firing it.
        _select(
            'min("idle_seconds")',
            "_process",
            f'AND "memory_used_bytes" > {256 * 2**20} {PER_GPU}, "user", "command"',
        ),
        2 * MINUTE,
        ("gt", 0),
        "1h",
        f"{{{{ .Labels.user }}}} has held {GPU} idle for an hour with {{{{ .Labels.command }}}}.",
        "Ask the user to stop the process or the notebook's kernel.",
    ),
    "backlog-growing": Rule(
        "Backlog growing",
        "warning",
        _select('last("spool_bytes") - first("spool_bytes")', "_agent", PER_HOST),
        10 * MINUTE,
        ("gt", 100_000),
        "5m",
        f"The spool on {HOST} grows: the server takes points more slowly than they come.",
        "Check the server's load and disk, and gpumon's log. Points are lost at --spool_limit.",
    ),
}


def _expression(name, source, **model):
    datasource = {"type": "__expr__", "uid": "__expr__"}
    return {
        "refId": name,
        "datasourceUid": "__expr__",
        "relativeTimeRange": {"from": 0, "to": 0},
        "model": {"refId": name, "datasource": datasource, "expression": source, **model},
    }


def _rule(name, rule):
    comparison, limit = rule.fires_if
    query = {
        "refId": "A",
        "datasourceUid": DATASOURCE,
        "relativeTimeRange": {"from": rule.looks_back, "to": 0},
        "model": {
            "refId": "A",
            "query": rule.query,
            "rawQuery": True,
            "resultFormat": "time_series",
        },
    }
    evaluator = {"evaluator": {"type": comparison, "params": [limit]}}
    return {
        "uid": f"gpumon-{name}",
        "title": rule.title,
        "condition": "C",
        "data": [
            query,
            _expression("B", "A", type="reduce", reducer="last", settings={"mode": "dropNN"}),
            _expression("C", "B", type="threshold", conditions=[evaluator]),
        ],
        "for": rule.pending,
        "noDataState": "OK",  # most of these queries return nothing while all is well
        "execErrState": "Error",
        "labels": {"severity": rule.severity},
        "annotations": {"summary": rule.summary, "description": rule.remedy},
    }


def build():
    rules = [_rule(name, rule) for name, rule in RULES.items()]
    group = {"orgId": 1, "name": "gpumon", "folder": "gpumon", "interval": "1m", "rules": rules}
    retired = [{"orgId": 1, "uid": f"gpumon-{name}"} for name in RETIRED]
    return {"apiVersion": 1, "groups": [group], "deleteRules": retired}
