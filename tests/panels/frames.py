"""Runs a panel's queries, and shapes the replies into data frames as Grafana's server does."""

import json
import re

from gpumon.config.parsing import duration
from tests.servers import ServerError
from tests.stack.queries import expand


def _field(name, values, **more):
    is_text = any(isinstance(value, str) for value in values)
    kind = "time" if name == "Time" else "string" if is_text else "number"
    return {"name": name, "type": kind, "values": list(values), **more}


def _table(rows, columns):
    return {"fields": [_field(name, [row.get(name) for row in rows]) for name in columns]}


def _curve(name, times, values):
    named = _field("Value", values, config={"displayNameFromDS": name})
    return {"fields": [_field("Time", times), named]}


def influx_frames(server, database, target, **view):
    query = expand(target["query"], **view)
    (result,) = json.loads(server.request("POST", "/query", q=query, db=database, epoch="ms"))[
        "results"
    ]
    if "error" in result:
        raise ServerError(result["error"])
    found = result.get("series", [])
    if target["resultFormat"] == "table":
        rows = [
            {
                "Time": row[0],
                **each.get("tags", {}),
                **dict(zip(each["columns"][1:], row[1:], strict=True)),
            }
            for each in found
            for row in each["values"]
        ]
        return [_table(rows, rows[0])] if rows else []
    frames = []
    for each in found:
        times, *columns = zip(*each["values"], strict=True)
        for name, values in zip(each["columns"][1:], columns, strict=True):
            alias = re.sub(r"\$tag_(\w+)", r"{\1}", target["alias"]).format(**each.get("tags", {}))
            frames.append(_curve(alias.replace("$col", name), times, values))
    return frames


def promql_frames(server, target, is_alone, **view):
    query, start, end = expand(target["expr"], **view), view["start"], view["end"]
    if target.get("instant"):
        reply = server.request("GET", "/api/v1/query", query=query, time=end)
    else:
        step = round(duration(view["interval"]))
        span = {"start": start // step * step, "end": end // step * step, "step": step}
        reply = server.request("GET", "/api/v1/query_range", query=query, **span)
    found = json.loads(reply)["data"]["result"]
    if target.get("format") == "table":  # an empty one has no label columns
        value = "Value" if is_alone else f"Value #{target['refId']}"
        rows = [{"Time": end * 1000, **r["metric"], value: float(r["value"][1])} for r in found]
        labels = sorted({label for each in found for label in each["metric"]})
        rows = [dict.fromkeys(labels, "") | row for row in rows]
        return [_table(rows, ["Time", *labels, value])]
    frames = []
    for each in found:
        times, values = zip(*each.get("values") or [each["value"]], strict=True)
        labels, legend = each["metric"], target.get("legendFormat", "")
        name = re.sub(r"{{(\w+)}}", lambda m, labels=labels: labels.get(m[1], ""), legend)
        frames.append(_curve(name, [1000 * time for time in times], [*map(float, values)]))
    return frames


def rows(table, *columns):
    """There must be one frame: with more, Grafana shows the first and a menu."""
    ((header, *cells),) = table
    return [tuple(row[header.index(name)] for name in columns) for row in cells]
