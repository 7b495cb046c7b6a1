"""Totals of the ledger in InfluxQL: whole hours from roll-ups, and the rest from raw points."""

from gpumon.model.catalogue import SUMS, SUMS_OF
from grafana.source import panels
from grafana.source.influxql.language import CHOSEN_GPUS, HOST, SOURCES, rows

# The variable `sums_lead` holds the time of the first roll-up, as seconds before the year 2100.
# If no roll-up is stored, the variable is empty and counts as 0, so only raw points are read.
YEAR_2100 = 4_102_444_800
FIRST_ROLLUP = f"({YEAR_2100} - 0${{sums_lead}} * $use_sums) * 1000000000"
FIRST_HOUR = "(${__from} + 3599999 - (${__from} + 3599999) % 3600000) * 1000000"
LAST_HOUR = "(${__to} - ${__to} % 3600000) * 1000000"
_ROLLED_UP = f"time >= {FIRST_ROLLUP} AND time >= {FIRST_HOUR} AND time < {LAST_HOUR}"


def variables():
    lead = (
        f'SELECT {YEAR_2100} - first("sums_hour_seconds") FROM "${{series:raw}}_sums"'
        ' WHERE "sums_whole" = 1'
    )
    text = (
        "Choose No to read only raw points. That is slower, but it also counts the hours"
        " for which a host has stored no sums."
    )
    return [
        panels.hidden_variable("sums_lead", lead),
        panels.switch_variable("use_sums", "Hourly sums", text),
    ]


def total_targets(values, source, group=""):
    """Returns a target for each of the period's four parts, which the panel adds up.

    The parts are the time before the first roll-up, the partial hour at the start, the whole
    hours, and the partial hour at the end.
    """
    parts = [
        (source, f"time < {FIRST_ROLLUP}"),
        (source, f"time >= {FIRST_ROLLUP} AND time < {FIRST_HOUR}"),
        (SUMS_OF[source], _ROLLED_UP),
        (source, f"time >= {FIRST_ROLLUP} AND time >= {FIRST_HOUR} AND time >= {LAST_HOUR}"),
    ]
    return [
        rows(
            f"SELECT {values} FROM {SOURCES[name]}"
            f" WHERE $timeFilter AND {when} AND {CHOSEN_GPUS}{group}"
        )
        for name, when in parts
    ]


def missing_sums():
    """Counts the hours that a daemon has opened, less those whose sums it has stored."""
    where = f"FROM {SOURCES[SUMS]} WHERE $timeFilter AND {_ROLLED_UP} AND {HOST}"
    counts = ('count("sums_opened")', 'count("sums_whole") * -1')
    return [rows(f'SELECT {count} AS "hours" {where}') for count in counts]
