"""What the InfluxQL dashboards share. Queries keep to what InfluxDB 3 has too."""

from grafana.source import panels

GPUS, MIG, PROCESSES, HOSTS, EVENTS, AGENTS = (
    f'"${{series:raw}}{suffix}"' for suffix in ("", "_mig", "_process", "_host", "_event", "_agent")
)
HOST = '"host" =~ /^${host:regex}$/'
CHOSEN = HOST + ' AND "gpu" =~ /^${gpu:regex}$/'
RECENT = "time > now() - $recent AND time <= now()"
LAST_DAY = "time > now() - 24h AND time <= now()"

_LINK = "/d/gpumon-host?${__url_time_range}&${datasource:queryparam}&${series:queryparam}"
_LINK += "&var-host=${__data.fields.host:percentencode}"
HOST_COLUMN = panels.column("Host", link=_LINK)
GPU_COLUMN = panels.column("GPU", link=_LINK + "&var-gpu=${__data.fields.gpu:percentencode}")


def rows(query):
    return {"query": query, "rawQuery": True, "resultFormat": "table"}


def lines(query, alias):
    return {"query": query, "rawQuery": True, "resultFormat": "time_series", "alias": alias}


def over_time(values, source=GPUS, where=CHOSEN, by=("host", "gpu"), alias=None):
    """An interval with no sample stays empty, so that a gap shows."""
    tags = "".join(f', "{tag}"' for tag in by)
    return lines(
        f"SELECT {values} FROM {source} WHERE $timeFilter AND {where}"
        f" GROUP BY time($__interval){tags} fill(null)",
        alias or " ".join(f"$tag_{tag}" for tag in by),
    )


def each_gpu_now(values, by='"host", "uuid"'):
    return (
        f'(SELECT last("up") AS "up", {values} FROM {GPUS}'
        f" WHERE {RECENT} AND {CHOSEN} GROUP BY {by})"
    )


def board(uid, title, question, content, more_variables=(), **options):
    # No $timeFilter here: Grafana must parse the statement to know which column to list.
    tag_values = f"SHOW TAG VALUES FROM {GPUS} WITH KEY = "
    variables = [
        panels.series_variable("SHOW MEASUREMENTS WITH MEASUREMENT =~ /_host$/", "/^(.+)_host$/"),
        panels.filter_variable("host", "Host", tag_values + '"host"'),
        panels.filter_variable("gpu", "GPU", tag_values + f'"gpu" WHERE {HOST}'),
        *more_variables,
    ]
    return panels.board(uid, title, question, "influxdb", variables, content, **options)
