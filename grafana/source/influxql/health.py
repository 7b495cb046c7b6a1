"""The Health page's queries."""

from grafana.source.influxql.language import (
    AGENTS,
    CHOSEN,
    EVENTS,
    GPUS,
    HOST,
    RECENT,
    STILL_LISTED,
    each_gpu_now,
    rows,
)
from grafana.source.panels import Rows

BY_PLACE = 'GROUP BY "host", "gpu"'
HEALTH = each_gpu_now(
    'last("health") AS "health", last("health_reason") AS "health_reason"',
    by='"host", "uuid", "gpu"',
)


def at_level(level):
    return rows(f'SELECT count("up") FROM {HEALTH} WHERE "up" = 1 AND "health" = {level}')


def of_agents(field):
    each = f'SELECT last("{field}") AS "n" FROM {AGENTS} WHERE {RECENT} AND {HOST}'
    return rows(f'SELECT sum("n") FROM ({each} GROUP BY "host")')


def with_hardware_xids():
    """GPUs are counted, not events: two recorders may both store one Xid."""
    return rows(
        f'SELECT count("xid") FROM (SELECT max("hardware") AS "xid" FROM {EVENTS}'
        f' WHERE $timeFilter AND {CHOSEN} GROUP BY "host", "uuid") WHERE "xid" = 1'
    )


def unwell():
    """The level 3 is down. The first release stored no health for such a GPU."""
    targets = [
        f'SELECT "health", "health_reason" FROM {HEALTH} WHERE "up" >= 0 AND "health" > 0',
        f'SELECT "up" + 3 AS "down" FROM {HEALTH} WHERE "up" = 0',
    ]
    return Rows(
        [rows(f"{each} {BY_PLACE}") for each in targets], either={"level": ["health", "down"]}
    )


def events():
    query = (
        f'SELECT "message", "kind", "host", "gpu" FROM {EVENTS} WHERE $timeFilter AND {HOST}'
        ' AND ("gpu" =~ /^${gpu:regex}$/ OR "gpu" = \'\') AND "kind" !~ /^(run_|job_start|job_end)/'
        " ORDER BY time DESC LIMIT 500"
    )
    return Rows([rows(query)], {"time": "Time"})


def counters(names):
    """With one selector the server reads one point. A GPU that is down has only its Xids."""
    others = ", ".join(f'"{name}"' for name in names if name != "xid_errors")
    values = (
        'last("up")',
        'last("xid_errors") AS "xid_errors"',
        f'last("reset_required"), {others}',
    )
    where = f"FROM {GPUS} WHERE {STILL_LISTED} AND {CHOSEN} {BY_PLACE}"
    return Rows([rows(f"SELECT {each} {where}") for each in values])


def agents():
    query = (
        'SELECT last("gpus_up") AS "gpus_up", "gpumon_version", "gpus_down", "host_health_reason",'
        f' "spool_bytes", "dropped_points", "missed_ticks" FROM {AGENTS}'
        f' WHERE {STILL_LISTED} AND {HOST} GROUP BY "host"'
    )
    return Rows([rows(query)], {"seen": "Time"})
