"""What the InfluxQL queries share."""

from gpumon.model import catalogue
from gpumon.model.states import SILENT_LISTED_HOURS
from grafana.source import panels

KIND, SUFFIX = "influxdb", ""
# This is a pattern, because the variable is empty before the first sample, and "" is not a name.
GPUS = "/^${series:regex}$/"
SOURCES = {name: f'"${{series:raw}}_{name}"' for name in catalogue.STORED} | {catalogue.GPU: GPUS}
PROCESSES, EVENTS, AGENTS = (SOURCES[name] for name in ("process", "event", "agent"))
HOST = '"host" =~ /^${host:regex}$/'
CHOSEN_GPUS = HOST + ' AND "gpu" =~ /^${gpu:regex}$/'
RECENT = "time > now() - $recent AND time <= now()"
STILL_LISTED = f"time > now() - {SILENT_LISTED_HOURS}h AND time <= now()"


def rows(query):
    return {"query": query, "rawQuery": True, "resultFormat": "table"}


def lines(query, alias):
    return {"query": query, "rawQuery": True, "resultFormat": "time_series", "alias": alias}


def time_series(function, measurement, fields, by):
    """Returns a chart's targets. An interval without a sample stays empty, so that a gap shows."""
    values = ", ".join(f'{function}("{field}") AS "{field}"' for field in fields)
    where = CHOSEN_GPUS if "gpu" in catalogue.TAGS[measurement] else HOST
    tags = "".join(f', "{tag}"' for tag in by)
    alias = " ".join([*(f"$tag_{tag}" for tag in by), *(["$col"] if fields[1:] else [])])
    query = (
        f"SELECT {values} FROM {SOURCES[measurement]} WHERE $timeFilter AND {where}"
        f" GROUP BY time($__interval){tags} fill(null)"
    )
    return [lines(query, alias or "all GPUs")]


def last_of_each_gpu(values, by='"host", "uuid"'):
    return (
        f'(SELECT last("up") AS "up", {values} FROM {GPUS}'
        f" WHERE {RECENT} AND {CHOSEN_GPUS} GROUP BY {by})"
    )


def build_dashboard(name, title, question, content, more_variables=(), **options):
    # No $timeFilter here: Grafana must parse the statement to know which column to list.
    tag_values = f"SHOW TAG VALUES FROM {GPUS} WITH KEY = "
    variables = [
        panels.series_variable("SHOW MEASUREMENTS WITH MEASUREMENT =~ /_host$/", "/^(.+)_host$/"),
        panels.filter_variable("host", "Host", tag_values + '"host"'),
        panels.filter_variable("gpu", "GPU", tag_values + f'"gpu" WHERE {HOST}'),
        *more_variables,
    ]
    return panels.build_dashboard(
        f"gpumon-{name}", title, question, KIND, variables, content, **options
    )
