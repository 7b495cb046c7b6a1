"""Generates the dashboards and the alert rules."""

import argparse
import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from gpumon.config.parsing import rule_changes
from gpumon.config.settings import Settings
from gpumon.model.alert_rules import chosen_rules
from gpumon.model.exposition import legal_name
from grafana.source import alerts, fleet, health, host, influxql, prometheus_rules, promql, usage
from grafana.source.panels import with_datasource_type

parser = argparse.ArgumentParser(prog="python -m grafana.source", description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parents[1])
parser.add_argument("--alert_rules", default="", help="as for gpumon record")
parser.add_argument("--series_name", default=Settings.series_name, help="for Prometheus's rules")
given = parser.parse_args()
try:
    rules = chosen_rules(rule_changes(given.alert_rules))
except ValueError as error:
    parser.error(f"--alert_rules: {error}.")

files = {
    "influxdb/alerts.json": alerts.build(rules),
    "prometheus/rules.json": prometheus_rules.build(rules, legal_name(given.series_name)),
}
for store in (influxql, promql):
    for name, page in {"fleet": fleet, "host": host, "usage": usage, "health": health}.items():
        plain = json.loads(json.dumps(page.build(store).build(), cls=JSONEncoder))
        files[f"{store.KIND}/dashboards/{name}.json"] = with_datasource_type(plain, store.KIND)
for name, document in files.items():
    path = given.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, cls=JSONEncoder, indent=1, sort_keys=True) + "\n")
