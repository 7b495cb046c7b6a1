"""The alert rules for Prometheus and vmalert, which read JSON as YAML."""

from gpumon.model.alert_rules import LEAST_IDLE_BYTES, LOSS_SECONDS
from gpumon.model.periods import MINUTE_SECONDS
from gpumon.model.states import Health
from grafana.source.alerts import annotations, pending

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
    # By the daemon's own count: the holder may work between two scrapes.
    "held-but-idle": (
        "time() - SERIES_process_idle_since_seconds >= SECONDS"
        f" and SERIES_process_memory_used_bytes > {LEAST_IDLE_BYTES}"
    ),
    "points-lost": f"increase(SERIES_agent_dropped_points[{pending(LOSS_SECONDS)}]) > 0",
    "backlog-growing": "delta(SERIES_agent_spool_bytes[10m]) > 100000",
}
LEAST_SECONDS = {"gpu-down": MINUTE_SECONDS}  # a sound GPU can stall for a moment


def _rule(name, rule, prefix):
    text = EXPRESSIONS[name]
    waits = 0 if "SECONDS" in text else max(rule.seconds, LEAST_SECONDS.get(name, 0))
    return {
        "alert": "Gpumon" + name.title().replace("-", ""),
        "expr": text.replace("SECONDS", f"{rule.seconds:.0f}").replace("SERIES", prefix),
        "for": pending(waits),
        "labels": {"severity": rule.severity},
        "annotations": annotations(rule, "{{ $labels.NAME }}"),
    }


def build(chosen, prefix):
    rules = [_rule(name, rule, prefix) for name, rule in chosen.items() if name in EXPRESSIONS]
    return {"groups": [{"name": "gpumon", "rules": rules}]}
