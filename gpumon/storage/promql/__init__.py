"""Readers for VictoriaMetrics and Prometheus. InfluxDB's writer also serves VictoriaMetrics."""
