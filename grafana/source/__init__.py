"""Generates the dashboards and alerts in grafana/. `make dashboards` runs it."""
