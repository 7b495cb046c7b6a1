"""The dashboards' queries for InfluxDB. They keep to what InfluxDB 3 has too."""

from grafana.source.influxql import fleet, health, host, usage
from grafana.source.influxql.language import KIND, SUFFIX, board, curves

__all__ = ["KIND", "SUFFIX", "board", "curves", "fleet", "health", "host", "usage"]
