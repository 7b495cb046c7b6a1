"""Builds Grafana's alert rules. They cannot use variables, so start.sh inserts the series name."""

from typing import NamedTuple

from gpumon.model.alert_rules import ALERT_RULES, LOSS_SECONDS
from gpumon.model.periods import DAY_SECONDS, HOUR_SECONDS, MINUTE_SECONDS
from gpumon.model.servers import BATCH_NAME, SERVER_NAME
from gpumon.model.states import Health

SERIES, DATASOURCE = "gpuseries", "gpumon-influxdb"
LABELS = ("host", "gpu", "user", "command")
PER_GPU, PER_HOST = 'GROUP BY "host", "gpu", "uuid"', 'GROUP BY "host"'
NO_SERVER = f'("command" !~ /(?i){SERVER_NAME}/ OR "command" =~ /(?i){BATCH_NAME}/)'
# Rules of earlier releases. Grafana keeps a provisioned rule until a file deletes it.
RETIRED = ("hardware-xid", "reset-needed", "thermal-throttling")
# These queries also match a condition that lasted only a moment, so their rules wait this long.
MIN_PENDING_SECONDS = {"gpu-down": MINUTE_SECONDS, "gpu-degraded": 5 * MINUTE_SECONDS}
# One query cannot read both the samples and the daily marks, so silence has a second rule. It
# begins once these steps have no mark, which is before the first rule has forgotten the host.
LONG_SILENT, SILENT_STEPS, SILENT_STEP_HOURS = "agent-long-silent", 5, 6


class Query(NamedTuple):
    """The InfluxQL query of a rule, and the threshold at which the rule fires."""

    text: str
    window_seconds: int = 2 * MINUTE_SECONDS
    fires_if: tuple[str, float] = ("gt", 0)  # compared with the last value of each series


def _select(value, suffix, rest):
    return f'SELECT {value} FROM "{SERIES}{suffix}" WHERE $timeFilter {rest}'


def _samples_with_health(health):
    """Counts the samples with this health. A GPU that is down is left to the rule `gpu-down`."""
    return _select('count("health")', "", f'AND "up" = 1 AND "health" = {health:d} {PER_GPU}')


def _increase(field):
    return _select(f'last("{field}") - first("{field}")', "_agent", PER_HOST)


def _long_silent():
    values = (
        'max("presence_seen_seconds") AS "seen",'
        ' max("presence_retired_seconds"::float) AS "retired",'
        f' moving_average(count("presence_seen_seconds"), {SILENT_STEPS}) AS "marks"'
    )
    steps = _select(values, "_presence", f'GROUP BY time({SILENT_STEP_HOURS}h), "host" fill(0)')
    hosts = (
        f'SELECT max("seen") - max("retired") AS "lead", last("marks") AS "marks" FROM ({steps})'
    )
    return (
        f'SELECT count("lead") FROM ({hosts} {PER_HOST})'
        f' WHERE "lead" > 0 AND "marks" < 0.1 {PER_HOST}'
    )


QUERIES = {
    "gpu-down": Query(_select('last("up")', "", PER_GPU), fires_if=("lt", 1)),
    "gpu-missing": Query(
        _select(
            'max("gpus_up") - last("gpus_up") - last("gpus_down") + 1 - last("driver_up")',
            "_agent",
            PER_HOST,
        ),
        DAY_SECONDS,
    ),
    "agent-silent": Query(
        # The newest minute may have only just begun, so three minutes are averaged.
        _select(
            'moving_average(count("gpus_up"), 3)', "_agent", 'GROUP BY time(1m), "host" fill(0)'
        ),
        SILENT_STEPS * SILENT_STEP_HOURS * HOUR_SECONDS,
        ("lt", 0.1),
    ),
    LONG_SILENT: Query(_long_silent(), 365 * DAY_SECONDS),
    "gpu-faulty": Query(_samples_with_health(Health.FAULTY)),
    "gpu-degraded": Query(_samples_with_health(Health.DEGRADED)),
    "host-faulty": Query(
        _select('last("host_health")', "_agent", f'AND "driver_up" = 1 {PER_HOST}'),
        fires_if=("gt", Health.DEGRADED.value),
    ),
    "host-degraded": Query(
        _select(
            'count("host_health")', "_agent", f'AND "host_health" = {Health.DEGRADED:d} {PER_HOST}'
        )
    ),
    "job-hang": Query(
        _select('count("hang_since_seconds")', "_process", f'{PER_HOST}, "user", "command"')
    ),
    "held-but-idle": Query(
        _select('min("idle_seconds")', "_process", f'AND {NO_SERVER} {PER_GPU}, "user", "command"')
    ),
    "points-lost": Query(_increase("dropped_points"), LOSS_SECONDS),
    "backlog-growing": Query(_increase("spool_bytes"), 10 * MINUTE_SECONDS, ("gt", 100_000)),
}


def duration_text(seconds):
    """Returns a duration in the syntax of Grafana and Prometheus."""
    for unit, length in (("h", HOUR_SECONDS), ("m", MINUTE_SECONDS)):
        if seconds and seconds % length == 0:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def annotations(rule, label_form):
    """Returns the rule's texts. `label_form` is the template syntax for the label NAME."""
    labels = {name: label_form.replace("NAME", name) for name in LABELS}
    return {"summary": rule.summary.format(**labels), "description": rule.remedy}


def _expression(name, source, **model):
    datasource = {"type": "__expr__", "uid": "__expr__"}
    return {
        "refId": name,
        "datasourceUid": "__expr__",
        "relativeTimeRange": {"from": 0, "to": 0},
        "model": {"refId": name, "datasource": datasource, "expression": source, **model},
    }


def _rule(name, rule):
    text, window_seconds, (comparison, limit) = QUERIES[name]
    query = {
        "refId": "A",
        "datasourceUid": DATASOURCE,
        "relativeTimeRange": {"from": window_seconds, "to": 0},
        "model": {"refId": "A", "query": text, "rawQuery": True, "resultFormat": "time_series"},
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
        "for": duration_text(max(rule.seconds, MIN_PENDING_SECONDS.get(name, 0))),
        "noDataState": "OK",  # most of these queries return nothing while all is well
        "execErrState": "Error",
        "labels": {"severity": rule.severity},
        "annotations": annotations(rule, "{{ .Labels.NAME }}"),
    }


def build(chosen=ALERT_RULES):
    """Returns the provisioning file, which also deletes the rules that are turned off."""
    if silent := chosen.get("agent-silent"):
        chosen = chosen | {LONG_SILENT: silent._replace(title=f"{silent.title} for over a day")}
    rules = [_rule(name, rule) for name, rule in chosen.items() if name in QUERIES]
    group = {"orgId": 1, "name": "gpumon", "folder": "gpumon", "interval": "1m", "rules": rules}
    deleted = [*RETIRED, *(name for name in QUERIES if name not in chosen)]
    deletions = [{"orgId": 1, "uid": f"gpumon-{name}"} for name in deleted]
    return {"apiVersion": 1, "groups": [group], "deleteRules": deletions}
