"""The dashboards' queries for InfluxDB. They use only what InfluxDB 3 also supports."""

from grafana.source.influxql import demand, fleet, health, host, usage
from grafana.source.influxql.language import KIND, SUFFIX, build_dashboard, time_series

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
