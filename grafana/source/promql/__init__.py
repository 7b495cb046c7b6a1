"""The dashboards' queries for VictoriaMetrics, and for a Prometheus that scrapes the agents."""

from grafana.source.promql import demand, fleet, health, host, usage
from grafana.source.promql.language import KIND, SUFFIX, build_dashboard, time_series

__all__ = [
    "KIND",
    "SUFFIX",
    "build_dashboard",
    "demand",
    "fleet",
    "health",
    "host",
    "time_series",
    "usage",
]
