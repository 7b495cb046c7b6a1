"""What the InfluxQL queries share."""

from gpumon.model import catalogue
from gpumon.model.states import SILENT_LISTED_HOURS
from grafana.source import panels

KIND, SUFFIX = "influxdb", ""
# As a pattern, since before the first sample the series is empty, and "" is no name.
GPUS = "/^${series:regex}$/"
SOURCES = {name: f'"${{series:raw}}_{name}"' for name in catalogue.STORED} | {catalogue.GPU: GPUS}
PROCESSES, EVENTS, AGENTS = (SOURCES[name] for name in ("process", "event", "agent"))
HOST = '"host" =~ /^${host:regex}$/'
CHOSEN = HOST + ' AND "gpu" =~ /^${gpu:regex}$/'
RECENT = "time > now() - $recent AND time <= now()"
STILL_LISTED = f"time > now() - {SILENT_LISTED_HOURS}h AND time <= now()"


def rows(query):
    return {"query": query, "rawQuery": True, "resultFormat": "table"}


def lines(query, alias):
    return {"query": query, "rawQuery": True, "resultFormat": "time_series", "alias": alias}


def curves(function, measurement, fields, by):
    """An interval with no sample stays empty, so that a gap shows."""
    values = ", ".join(f'{function}("{field}") AS "{field}"' for field in fields)
    where = CHOSEN if "gpu" in catalogue.TAGS[measurement] else HOST
    tags = "".join(f', "{tag}"' for tag in by)
    alias = " ".join([*(f"$tag_{tag}" for tag in by), *(["$col"] if fields[1:] else [])])
    query = (
        f"SELECT {values} FROM {SOURCES[measurement]} WHERE $timeFilter AND {where}"
        f" GROUP BY time($__interval){tags} fill(null)"
    )
    return [lines(query, alias or "all GPUs")]


def each_gpu_now(values, by='"host", "uuid"'):
    return (
        f'(SELECT last("up") AS "up", {values} FROM {GPUS}'
        f" WHERE {RECENT} AND {CHOSEN} GROUP BY {by})"
    )


def board(name, title, question, content, more_variables=(), **options):
    # No $timeFilter here: Grafana must parse the statement to know which column to list.
    tag_values = f"SHOW TAG VALUES FROM {GPUS} WITH KEY = "
    variables = [
        panels.series_variable("SHOW MEASUREMENTS WITH MEASUREMENT =~ /_host$/", "/^(.+)_host$/"),
        panels.filter_variable("host", "Host", tag_values + '"host"'),
        panels.filter_variable("gpu", "GPU", tag_values + f'"gpu" WHERE {HOST}'),
        *more_variables,
    ]
    return panels.board(f"gpumon-{name}", title, question, KIND, variables, content, **options)
