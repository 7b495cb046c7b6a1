"""Grafana's alert rules. They cannot use variables, so start.sh puts the series name in."""

from typing import NamedTuple

SERIES, DATASOURCE = "gpuseries", "gpumon-influxdb"
MINUTE, DAY = 60, 86_400
GPU = "GPU {{ .Labels.gpu }} of {{ .Labels.host }}"
HOST = "{{ .Labels.host }}"
PER_GPU, PER_HOST = 'GROUP BY "host", "gpu", "uuid"', 'GROUP BY "host"'
RESET_FIELDS = (
    *("ecc_uncorrected_errors", "remap_pending", "remap_failed"),
    *("retirement_pending", "recovery_action", "reset_required"),
)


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
    "hardware-xid": Rule(
        "Hardware Xid",
        "critical",
        _select('max("hardware")', "_event", f"AND \"kind\" = 'xid' {PER_GPU}"),
        30 * MINUTE,
        ("gt", 0),
        "0s",
        f"{GPU} had an Xid that points to the hardware in the last 30 minutes.",
        "Read it on the Health dashboard. Drain and reset the GPU; replace it if this recurs.",
    ),
    "reset-needed": Rule(
        "Uncorrected ECC error or reset needed",
        "critical",
        _select(
            'count("up")',
            "",
            "AND (" + " OR ".join(f'"{f}" > 0' for f in RESET_FIELDS) + f") {PER_GPU}",
        ),
        2 * MINUTE,
        ("gt", 0),
        "0s",
        f"{GPU} has uncorrected memory errors or waits for a reset.",
        "Distrust its recent results. Stop its jobs, send gpumon SIGUSR1,"
        " run nvidia-smi --gpu-reset, then send SIGUSR2. If a remap failed, replace the board.",
    ),
    "thermal-throttling": Rule(
        "Sustained thermal throttling",
        "warning",
        _select('mean("throttle_thermal")', "", PER_GPU),
        5 * MINUTE,
        ("gt", 0.5),
        "5m",
        f"{GPU} is slowed by heat more than half of the time.",
        "Check the fans, the airflow and the room, or lower the power limit with nvidia-smi -pl.",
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
    return {"apiVersion": 1, "groups": [group]}
