"""The Usage page's queries."""

from gpumon.model.catalogue import PROCESS
from grafana.source.influxql.language import CHOSEN_GPUS, EVENTS, HOST, PROCESSES, lines, rows
from grafana.source.influxql.rollups import total_targets
from grafana.source.influxql.rollups import variables as variables
from grafana.source.panels import TableQuery


def total(measurement, field, divisor):
    return total_targets(f'sum("{field}") / {divisor} AS "total"', measurement)


def held_by(tags, amounts):
    values = (
        f'sum("{field}") / {divisor} AS "{name}"' for name, (field, divisor) in amounts.items()
    )
    group = " GROUP BY " + ", ".join(f'"{tag}"' for tag in tags)
    return TableQuery(total_targets(", ".join(values), PROCESS, group))


def ended_jobs(texts, numbers):
    values = ", ".join(f'"{name}"' for name in ("host", *texts, *numbers))
    query = (
        f"SELECT {values} FROM {EVENTS} WHERE $timeFilter AND {HOST} AND \"kind\" = 'job_end'"
        " ORDER BY time DESC LIMIT 1000"
    )
    return TableQuery([rows(query)], {"time": "Time"})


def gpus_by_user(field):
    query = (
        f'SELECT sum("{field}") * 1000 / $__interval_ms FROM {PROCESSES}'
        f' WHERE $timeFilter AND {CHOSEN_GPUS} GROUP BY time($__interval), "user" fill(null)'
    )
    return lines(query, "$tag_user")
