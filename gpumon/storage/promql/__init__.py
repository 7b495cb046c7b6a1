"""Reads VictoriaMetrics and Prometheus. Points reach the first as they reach InfluxDB."""
