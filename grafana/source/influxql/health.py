"""The Health page's queries."""

from gpumon.model.catalogue import PRESENCE
from grafana.source.influxql.language import (
    AGENTS,
    CHOSEN_GPUS,
    EVENTS,
    GPUS,
    HOST,
    RECENT,
    SOURCES,
    STILL_LISTED,
    last_of_each_gpu,
    rows,
)
from grafana.source.panels import TableQuery
from grafana.source.silent_hosts import SCORES

BY_PLACE = 'GROUP BY "host", "gpu"'
HEALTH = last_of_each_gpu(
    'last("health") AS "health", last("health_reason") AS "health_reason"',
    by='"host", "uuid", "gpu"',
)


def count_with_health(level):
    return rows(f'SELECT count("up") FROM {HEALTH} WHERE "up" = 1 AND "health" = {level}')


def agents_total(field):
    each = f'SELECT last("{field}") AS "n" FROM {AGENTS} WHERE {RECENT} AND {HOST}'
    return rows(f'SELECT sum("n") FROM ({each} GROUP BY "host")')


def with_hardware_xids():
    """Counts GPUs instead of events, because two recorders may both store one Xid."""
    return rows(
        f'SELECT count("xid") FROM (SELECT max("hardware") AS "xid" FROM {EVENTS}'
        f' WHERE $timeFilter AND {CHOSEN_GPUS} GROUP BY "host", "uuid") WHERE "xid" = 1'
    )


def unhealthy():
    """Lists GPUs with a problem. Level 3 means down, for which release 0.1 stored no health."""
    targets = [
        f'SELECT "health", "health_reason" FROM {HEALTH} WHERE "up" >= 0 AND "health" > 0',
        f'SELECT "up" + 3 AS "down" FROM {HEALTH} WHERE "up" = 0',
    ]
    return TableQuery(
        [rows(f"{each} {BY_PLACE}") for each in targets],
        last_known_of={"level": ["health", "down"]},
    )


def events():
    query = (
        f'SELECT "message", "kind", "host", "gpu" FROM {EVENTS} WHERE $timeFilter AND {HOST}'
        ' AND ("gpu" =~ /^${gpu:regex}$/ OR "gpu" = \'\') AND "kind" !~ /^(run_|job_start|job_end)/'
        " ORDER BY time DESC LIMIT 500"
    )
    return TableQuery([rows(query)], {"time": "Time"})


def counters(names):
    """Lists each GPU's last error counters.

    Each query has one selector, so that the server reads one point for each GPU. It has no other
    field, because any counter may be missing, and InfluxDB 3 then refuses `last(a), b`.
    """
    values = ('last("up")', *(f'last("{name}") AS "{name}"' for name in names))
    where = f"FROM {GPUS} WHERE {STILL_LISTED} AND {CHOSEN_GPUS} {BY_PLACE}"
    return TableQuery([rows(f"SELECT {each} {where}") for each in values])


def agents():
    query = (
        'SELECT last("gpus_up") AS "gpus_up", "gpumon_version", "gpus_down", "host_health_reason",'
        f' "spool_bytes", "dropped_points", "missed_ticks" FROM {AGENTS}'
        f' WHERE {STILL_LISTED} AND {HOST} GROUP BY "host"'
    )
    return TableQuery([rows(query)], {"seen": "Time"})


def host_scores():
    marks = (
        'SELECT max("presence_seen_seconds") - max("presence_retired_seconds"::float) AS "lead"'
        f" FROM {SOURCES[PRESENCE]} WHERE time > 0 AND time <= now() AND {HOST}"
        ' GROUP BY "host" fill(0)'
    )
    sources = {
        "listed": ('last("driver_up")', f"{AGENTS} WHERE {STILL_LISTED} AND {HOST}"),
        "marked": ('count("lead")', f'({marks}) WHERE "lead" > 0'),
        "retired": ('count("lead")', f'({marks}) WHERE "lead" <= 0'),
        "recent": ('last("driver_up")', f"{AGENTS} WHERE {RECENT} AND {HOST}"),
    }
    targets = [
        rows(f'SELECT {value} * 0 + {SCORES[name]} AS "{name}" FROM {source} GROUP BY "host"')
        for name, (value, source) in sources.items()
    ]
    return TableQuery(targets)
