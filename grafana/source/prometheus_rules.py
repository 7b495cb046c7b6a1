"""Builds the alert rules for Prometheus and vmalert, which read JSON as YAML."""

from gpumon.model.alert_rules import LOSS_SECONDS
from gpumon.model.periods import MINUTE_SECONDS
from gpumon.model.states import Health
from grafana.source.alerts import annotations, duration_text

_UP = "and on (host, uuid) SERIES_up == 1"
EXPRESSIONS = {
    "gpu-down": "SERIES_up == 0",
    "gpu-missing": (
        "max_over_time(SERIES_agent_gpus_up[1d]) - SERIES_agent_gpus_up - SERIES_agent_gpus_down"
        " + 1 - SERIES_agent_driver_up > 0"
    ),
    "agent-silent": (
        "max by (host) (last_over_time(SERIES_agent_gpus_up[1d]))"
        " unless on (host) last_over_time(SERIES_agent_gpus_up[3m])"
    ),
    "gpu-faulty": f"SERIES_health == {Health.FAULTY:d} {_UP}",
    "gpu-degraded": f"SERIES_health == {Health.DEGRADED:d} {_UP}",
    "host-faulty": f"SERIES_agent_host_health == {Health.FAULTY:d} and SERIES_agent_driver_up == 1",
    "job-hang": "count by (host, user, command) (SERIES_process_hang_since_seconds)",
    # This uses the daemon's idle time, because the holder may work between two scrapes.
    "held-but-idle": "time() - SERIES_process_idle_since_seconds >= SECONDS",
    "points-lost": f"increase(SERIES_agent_dropped_points[{duration_text(LOSS_SECONDS)}]) > 0",
    "backlog-growing": "delta(SERIES_agent_spool_bytes[10m]) > 100000",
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
