"""Finds the queries in the committed dashboards, and expands them as Grafana does."""

import json
import re
from pathlib import Path

from gpumon.config.parsing import duration

GRAFANA = Path(__file__).resolve().parents[2] / "grafana"
INFLUXDB_DASHBOARDS = ("fleet", "host", "usage", "health")
_VARIABLE = re.compile(r"\$\{(\w+)(?::(\w+))?\}|\$(\w+)")


def dashboard(name, store="influxdb"):
    return json.loads((GRAFANA / store / "dashboards" / f"{name}.json").read_text())


def panels(board):
    """By title, those in closed rows too."""
    every = [each for panel in board["panels"] for each in panel.get("panels", [panel])]
    return {panel["title"]: panel for panel in every}


def queries(panel):
    return [target.get("query") or target["expr"] for target in panel["targets"]]


def fill_variables(query, series, host=None, gpu=None, recent="1m", sums_lead="", use_sums="1"):
    """The browser's part. `host` and `gpu` are lists of values; None is All."""
    values = {"series": series, "host": host, "gpu": gpu, "recent": recent}
    values |= {"sums_lead": sums_lead, "use_sums": use_sums}

    def replace(match):
        name, form = match[1] or match[3], match[2]
        if name not in values:
            return match[0]
        if isinstance(value := values[name], str):
            return re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", value) if form == "regex" else value
        if value is None:
            return ".*"
        # With no format, this is PromQL, where the pattern is inside a string.
        escape = r"\\\g<0>" if form == "regex" else r"\\\\\g<0>"
        special = r"[\\^$*+?.()|[\]{}/]" if form == "regex" else r"[\\^$*+?.()|[\]{}]"
        return "(" + "|".join(re.sub(special, escape, each) for each in value) + ")"

    return _VARIABLE.sub(replace, query)


def expand(query, series, start, end, interval="10s", **variables):
    """A query as the store gets it. Times are in seconds, and `end` stands in for now() too."""
    start_ms, end_ms = round(start * 1000), round(end * 1000)
    return (
        fill_variables(query, series, **variables)
        .replace("$timeFilter", f"time >= {start_ms}ms and time <= {end_ms}ms")
        .replace("${__from}", str(start_ms))
        .replace("${__to}", str(end_ms))
        .replace("$__range", f"{round(end - start)}s")
        .replace("$__interval_ms", str(round(1000 * duration(interval))))
        .replace("$__rate_interval", f"{round(4 * duration(interval))}s")
        .replace("$__interval", interval)
        .replace("now()", f"{end_ms}ms")
    )


def options(variable, values):
    """What a variable lists, given what its query returned."""
    pattern = variable.get("regex", "/(.*)/").strip("/")
    return sorted({match[1] for value in values if (match := re.search(pattern, value))})
