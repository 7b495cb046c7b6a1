"""The Usage page's queries."""

from gpumon.jobs.parts import LAST
from gpumon.model.catalogue import GPU, JOB_PART, NO_SCHEDULER_PROJECT, PROCESS, PROJECT_TAG
from gpumon.model.periods import HOUR_SECONDS
from grafana.source import ended_jobs as jobs
from grafana.source.influxql.language import (
    CHOSEN_GPUS,
    EVENTS,
    HOST,
    PROCESSES,
    SOURCES,
    lines,
    rows,
)
from grafana.source.influxql.rollups import missing_sums as missing_sums
from grafana.source.influxql.rollups import total_targets
from grafana.source.influxql.rollups import variables as variables
from grafana.source.panels import TableQuery


def total(measurement, field, divisor):
    return total_targets(f'sum("{field}") / {divisor} AS "total"', measurement)


def signed_terms(causes):
    """InfluxQL cannot subtract a sum that is absent, so each term is a column of its own."""
    values, columns_of = {GPU: {}, PROCESS: {}}, {}
    for heading, terms in causes.items():
        for (measurement, field), sign in terms.items():
            name = f"{'plus' if sign > 0 else 'minus'}_{field}"
            values[measurement][name] = f'sum("{field}") / {sign * HOUR_SECONDS} AS "{name}"'
            columns_of.setdefault(heading, []).append(name)
    each = (total_targets(", ".join(own.values()), name) for name, own in values.items())
    return [target for targets in each for target in targets], columns_of


def held_by(tags, amounts, only_projects=False):
    values = (
        f'sum("{field}") / {divisor} AS "{name}"' for name, (field, divisor) in amounts.items()
    )
    group = " GROUP BY " + ", ".join(f'"{tag}"' for tag in tags)
    is_project = f""" AND "{PROJECT_TAG}" != '' AND "{PROJECT_TAG}" != '{NO_SCHEDULER_PROJECT}'"""
    return TableQuery(total_targets(", ".join(values), PROCESS, is_project * only_projects + group))


def _ends(values, condition="", kind="job_end"):
    return rows(
        f"SELECT {values} FROM {EVENTS} WHERE $timeFilter AND {HOST} AND \"kind\" = '{kind}'"
        f"{condition} ORDER BY time DESC LIMIT {jobs.MAX_ENDS}"
    )


def _quoted(*names):
    return ", ".join(f'"{name}"' for name in names)


def ended_jobs():
    """Both targets have the columns that are added up, since either may return nothing."""
    of_end = {jobs.IS_END: 1, "part_id": 0, "no_joules": jobs.OF_END, jobs.JOULES: jobs.OF_END}
    of_end |= {jobs.HELD: jobs.OF_END, jobs.IDLE: jobs.OF_END, jobs.UTILIZED: 0, jobs.USE_KNOWN: 0}
    constants = ", ".join(f'"code" * 0 + {value} AS "{name}"' for name, value in of_end.items())
    values = _quoted("host", *jobs.KEYS, *jobs.END_TEXTS, *jobs.END_NUMBERS)
    ends = _ends(f"{values}, {constants}", ' AND "job_has_parts" = 1')
    parts = rows(
        f'SELECT "part_id" * 0 AS "{jobs.IS_END}",'
        f' "part_id" * 0 + {jobs.UNKNOWN_JOULES} AS "no_joules",'
        f' "{jobs.IDLE}" + {jobs.LEAST_IDLE} AS "{jobs.IDLE}",'
        f" {_quoted(*jobs.KEYS, 'part_id', jobs.HELD, jobs.JOULES, jobs.UTILIZED, jobs.USE_KNOWN)}"
        f" FROM {SOURCES[JOB_PART]}"
        f" WHERE time >= ${{__from}}ms - {jobs.EARLIER} AND time <= ${{__to}}ms AND {HOST}"
        f' AND "part_snapshot" = \'{LAST}\' AND "part_slot" !~ /^({jobs.OTHER_SLOTS})/'
        f' AND "{jobs.HELD}" > 0 ORDER BY time DESC LIMIT {jobs.MAX_PARTS}'
    )
    names = {"time": "Time", jobs.JOULES: "joules"}
    return TableQuery(
        [ends, parts], names, {"joules": ["no_joules", jobs.JOULES]}, are_joined=False
    )


def released_jobs(texts, numbers):
    ends = _ends(_quoted("host", *texts, *numbers, "job_has_parts"))
    return TableQuery([ends], {"time": "Time"}, only_without="job_has_parts")


def ends_with(kind, any_of, texts, numbers):
    is_known = (f"\"{name}\" != ''" if name in texts else f'"{name}" >= 0' for name in any_of)
    ends = _ends(_quoted("host", *texts, *numbers), f" AND ({' OR '.join(is_known)})", kind)
    return TableQuery([ends], {"time": "Time"})


def gpus_by_user(field):
    query = (
        f'SELECT sum("{field}") * 1000 / $__interval_ms FROM {PROCESSES}'
        f' WHERE $timeFilter AND {CHOSEN_GPUS} GROUP BY time($__interval), "user" fill(null)'
    )
    return lines(query, "$tag_user")
