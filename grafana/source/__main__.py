"""Writes the JSON files into the folder given, by default grafana/."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.source import alerts, fleet, health, host, promql, usage

FILES = {
    "influxdb/dashboards/fleet.json": fleet.build,
    "influxdb/dashboards/host.json": host.build,
    "influxdb/dashboards/usage.json": usage.build,
    "influxdb/dashboards/health.json": health.build,
    "influxdb/alerts.json": alerts.build,
    "prometheus/dashboards/fleet.json": promql.build,
}

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]
for name, build in FILES.items():
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(build(), cls=JSONEncoder, indent=1, sort_keys=True) + "\n")
