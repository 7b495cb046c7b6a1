"""Sums of the ledger in InfluxQL: whole hours from the hourly sums, the rest from raw points."""

from gpumon.model.catalogue import SUMS_OF
from grafana.source import panels
from grafana.source.influxql.language import CHOSEN, SOURCES, rows

# The variable counts back from the year 2100, so that with no value the sums never begin.
YEAR_2100 = 4_102_444_800
BEGIN = f"({YEAR_2100} - 0${{sums_lead}} * $use_sums) * 1000000000"
FIRST_HOUR = "(${__from} + 3599999 - (${__from} + 3599999) % 3600000) * 1000000"
LAST_HOUR = "(${__to} - ${__to} % 3600000) * 1000000"


def variables():
    lead = (
        f'SELECT {YEAR_2100} - first("sums_hour_seconds") FROM "${{series:raw}}_sums"'
        ' WHERE "sums_whole" = 1'
    )
    text = "No reads raw points alone: slower, but right while some hosts run the first release."
    return [
        panels.hidden_variable("sums_lead", lead),
        panels.switch_variable("use_sums", "Hourly sums", text),
    ]


def summed(values, source, group=""):
    """Targets for the four parts of the period. A panel adds them up."""
    parts = [
        (source, f"time < {BEGIN}"),
        (source, f"time >= {BEGIN} AND time < {FIRST_HOUR}"),
        (SUMS_OF[source], f"time >= {BEGIN} AND time >= {FIRST_HOUR} AND time < {LAST_HOUR}"),
        (source, f"time >= {BEGIN} AND time >= {FIRST_HOUR} AND time >= {LAST_HOUR}"),
    ]
    return [
        rows(
            f"SELECT {values} FROM {SOURCES[name]} WHERE $timeFilter AND {when} AND {CHOSEN}{group}"
        )
        for name, when in parts
    ]
