"""The dashboards' queries for VictoriaMetrics, and for a Prometheus that scrapes the agents."""

from grafana.source.promql import fleet, health, host, usage
from grafana.source.promql.language import KIND, SUFFIX, board, curves

__all__ = ["KIND", "SUFFIX", "board", "curves", "fleet", "health", "host", "usage"]
