"""Builds the alert rules for Prometheus and vmalert, which read JSON as YAML."""

from gpumon.model.alert_rules import LOSS_SECONDS
from gpumon.model.periods import MINUTE_SECONDS
from gpumon.model.servers import BATCH_NAME, SERVER_NAME
from gpumon.model.states import Health
from grafana.source.alerts import annotations, duration_text
from grafana.source.promql.language import MARKS_KEPT, STILL_LISTED

_UP = "and on (host, uuid) SERIES_up == 1"
# VictoriaMetrics has these marks, and a Prometheus does not.
_SEEN, _RETIRED = (
    f"max by (host) (max_over_time(SERIES_presence_presence_{name}_seconds[{MARKS_KEPT}]))"
    for name in ("seen", "retired")
)


def _across_restarts(expression):
    """Drops the labels in which a scrape names the agent's pod, and keeps the user's tags.

    A new pod has a new name and address, so these labels would make it a new series and alert.
    """
    return f"max without (instance, pod) ({expression})"


def _history(field, seconds):
    return f"{_across_restarts(f'SERIES_agent_{field}')}[{duration_text(seconds)}:30s]"


EXPRESSIONS = {
    "gpu-down": _across_restarts("SERIES_up == 0"),
    # The counts are compared by host alone, because any other label can change within a day.
    "gpu-missing": (
        f"{_across_restarts('SERIES_agent_gpus_up')} and on (host)"
        " max by (host) (max_over_time(SERIES_agent_gpus_up[1d])) > max by (host)"
        " (SERIES_agent_gpus_up + SERIES_agent_gpus_down + SERIES_agent_driver_up - 1)"
    ),
    "agent-silent": (
        f"(max by (host) (last_over_time(SERIES_agent_gpus_up[{STILL_LISTED}])) or {_SEEN})"
        " unless on (host) last_over_time(SERIES_agent_gpus_up[3m])"
        f" unless ({_RETIRED} unless {_RETIRED} < {_SEEN})"
    ),
    "gpu-faulty": _across_restarts(f"SERIES_health == {Health.FAULTY:d} {_UP}"),
    "gpu-degraded": _across_restarts(f"SERIES_health == {Health.DEGRADED:d} {_UP}"),
    "host-faulty": _across_restarts(
        f"SERIES_agent_host_health == {Health.FAULTY:d} and SERIES_agent_driver_up == 1"
    ),
    "host-degraded": _across_restarts(f"SERIES_agent_host_health == {Health.DEGRADED:d}"),
    "job-hang": "count by (host, user, command) (SERIES_process_hang_since_seconds)",
    # This uses the daemon's idle time, because the holder may work between two scrapes.
    # Here `pod` is the holder's pod, so it stays.
    "held-but-idle": (
        "time() - max without (instance) ("
        f'SERIES_process_idle_since_seconds{{command!~"(?i).*({SERVER_NAME}).*"}} or '
        f'SERIES_process_idle_since_seconds{{command=~"(?i).*({BATCH_NAME}).*"}}) >= SECONDS'
    ),
    "points-lost": f"increase({_history('dropped_points', LOSS_SECONDS)}) > 0",
    "backlog-growing": f"delta({_history('spool_bytes', 10 * MINUTE_SECONDS)}) > 100000",
}
MIN_PENDING_SECONDS = {"gpu-down": MINUTE_SECONDS}  # a healthy GPU can stall for a moment


def _rule(name, rule, prefix):
    text = EXPRESSIONS[name]
    # An expression that contains the rule's duration needs no pending time.
    pending = 0 if "SECONDS" in text else max(rule.seconds, MIN_PENDING_SECONDS.get(name, 0))
    return {
        "alert": "Gpumon" + name.title().replace("-", ""),
        "expr": text.replace("SECONDS", f"{rule.seconds:.0f}").replace("SERIES", prefix),
        "for": duration_text(pending),
        "labels": {"severity": rule.severity},
        "annotations": annotations(rule, "{{ $labels.NAME }}"),
    }


def build(chosen, prefix):
    """Returns the rule file for the metrics whose names begin with `prefix`."""
    rules = [_rule(name, rule, prefix) for name, rule in chosen.items() if name in EXPRESSIONS]
    return {"groups": [{"name": "gpumon", "rules": rules}]}
