"""The queries on demand. They read only the hourly sums."""

from gpumon.model.catalogue import GPU_SUMS
from gpumon.model.periods import HOUR_SECONDS
from gpumon.queries.demand.hours import KNOWN_SECONDS
from grafana.source.influxql.language import CHOSEN_GPUS, SOURCES, lines, rows
from grafana.source.influxql.rollups import FIRST_HOUR, LAST_HOUR
from grafana.source.panels import TableQuery

_WHOLE_HOURS = f"time >= {FIRST_HOUR} AND time < {LAST_HOUR}"
_LEAST, _MOST = (round(seconds) for seconds in KNOWN_SECONDS)
_FIELDS = {
    "booked": "demand_known_seconds",
    "mig": "demand_mig_seconds",
    "unheld": "unheld_seconds",
    "withheld": "demand_withheld_seconds",
    "waiting": "demand_waiting_seconds",
}


def _by_step(when, step):
    """Gives each model's seconds in each step. A step with no sums has zeros.

    A field is absent where it is 0. InfluxDB fills one that it has never stored only if the query
    gives its type. The inner query must not fill, or its rows would not come in order of time.
    """
    sums = ", ".join(f'sum("{field}"::float) AS "{name}"' for name, field in _FIELDS.items())
    each_gpu = (
        f"SELECT {sums} FROM {SOURCES[GPU_SUMS]} WHERE {when} AND {CHOSEN_GPUS} AND"
        f' "{_FIELDS["booked"]}" > 0 GROUP BY time({step}), "model", "host", "uuid" fill(none)'
    )
    return (
        'SELECT max("booked") AS "longest", sum("booked") - sum("mig") AS "whole",'
        ' sum("unheld") - sum("withheld") AS "free", sum("waiting") AS "waiting"'
        f' FROM ({each_gpu}) WHERE {when} GROUP BY time({step}), "model" fill(0)'
    )


def hours():
    each_hour = _by_step(_WHOLE_HOURS, "1h")
    known = (
        f'FROM ({each_hour}) WHERE {_WHOLE_HOURS} AND "whole" >= {_LEAST}'
        f' AND "longest" >= {_LEAST} AND "longest" <= {_MOST}'
    )
    totals = f'count("whole") AS "known", sum("waiting") / {HOUR_SECONDS} AS "waiting"'
    targets = [
        f'SELECT {totals}, count("whole") * 0 AS "zero" {known} GROUP BY "model"',
        f'SELECT count("whole") AS "counted" {known} AND "free" * 2 < "longest" GROUP BY "model"',
    ]
    return TableQuery([*map(rows, targets)], last_known_of={"none_free": ["zero", "counted"]})


def _by_model(value):
    steps = _by_step("$timeFilter", "$__interval")
    query = (
        f'SELECT {value} FROM ({steps}) WHERE $timeFilter AND "whole" > 0'
        ' GROUP BY time($__interval), "model" fill(null)'
    )
    return lines(query, "$tag_model")


def free_percent():
    return _by_model('sum("free") * 100 / sum("whole")')


def waited_for():
    return _by_model('sum("waiting") * 1000 / $__interval_ms')
