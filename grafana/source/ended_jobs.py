"""The table of ended jobs, which Grafana adds up from the job record.

A store's `ended_jobs` gives a row for each `job_end` event, and one for each last snapshot of a
part. The events say which jobs have ended, and the snapshots have the amounts.

Grafana's sum of nothing is 0. So the rows have small or large negative amounts, which make a sum
negative if it is not known. The table shows a negative sum as a dash.
"""

from gpumon.accounting.prices import JOULES_PER_KWH
from gpumon.jobs.parts import AMOUNT_FIELDS, RUN_SLOT
from gpumon.model.periods import HOUR_SECONDS
from grafana.source.panels import add_transformation
from grafana.source.tables import (
    add_calculation,
    add_quotient,
    arrange,
    column,
    joined,
    place_columns,
    sort_by,
)

MAX_ENDS, MAX_PARTS = 1000, 20_000
EARLIER = "7d"  # how long before the period a job's parts may have ended
OTHER_SLOTS = f"{RUN_SLOT}|end"  # a run's parts are copies, and a mark of an end has no amounts
KEYS = ("job_id", "user")
END_TEXTS = ("job_name", "command", "verdict")
END_HELD = "job_held_seconds"  # the host's own total, which shows whether parts are missing
END_NUMBERS = ("duration_seconds", "findings", END_HELD)
HELD, IDLE, JOULES, UTILIZED, USE_KNOWN = (
    AMOUNT_FIELDS[name] for name in ("seconds", "idle", "joules", "utilized", "use_known")
)
AMOUNTS = (HELD, IDLE, JOULES, UTILIZED, USE_KNOWN)
IS_END = "is_end"  # 1 in an event's row, and 0 in a part's
OF_END = "-0.000000001"  # an event's time, idle time and energy, which any part outweighs
LEAST_IDLE = "0.000001"  # in place of a known idle time of 0
UNKNOWN_JOULES = f"-{10**15}"  # of a part with no energy, which outweighs all other parts

_TEXT = (
    f"The newest {MAX_ENDS:,}, each with its whole use on the chosen hosts, also before the period."
    " Missing h is the GPU time that the row's figures lack, as after a daemon was killed. gpumon"
    " jobs has that time. Host and Verdict are those of the host with the most findings."
)
_AGGREGATES = {
    **dict.fromkeys(("host", *END_TEXTS, IS_END), "last"),
    **dict.fromkeys(("time", "duration_seconds"), "max"),
    **dict.fromkeys((*AMOUNTS, END_HELD), "sum"),
}
_DASH = {"text": "-"}
_UNKNOWN = {
    "mappings": [
        {"type": "range", "options": {"from": None, "to": -1e-30, "result": _DASH}},
        {"type": "special", "options": {"match": "null+nan", "result": _DASH}},
    ]
}
_MISSING = {
    "mappings": [{"type": "range", "options": {"from": None, "to": 0.005, "result": _DASH}}],
    "color": {"mode": "fixed", "fixedColor": "orange"},
    "custom.cellOptions": {"type": "color-text"},
}


def panel(store):
    rows = store.usage.ended_jobs()
    # Without `part_id`, Grafana would merge two parts that have the same amounts.
    table = joined("Jobs that ended", _TEXT, 10, rows, [*KEYS, *_AGGREGATES, "findings", "part_id"])
    sort_by(table, rows, [IS_END, "findings"])
    fields = {name: {"operation": "groupby", "aggregations": []} for name in KEYS}
    names = {}
    for name, how in _AGGREGATES.items():
        field = rows.names.get(name, name)
        fields[field] = {"operation": "aggregate", "aggregations": [how]}
        names[f"{field} ({how})"] = name
    add_transformation(table, "groupBy", fields=fields)
    add_transformation(table, "organize", renameByName=names)
    is_end = {"fieldName": IS_END, "config": {"id": "equal", "options": {"value": 1}}}
    add_transformation(table, "filterByValue", type="include", match="all", filters=[is_end])
    add_quotient(table, "hours", HELD, HOUR_SECONDS)
    add_calculation(table, "lacking", END_HELD, "-", HELD)
    add_quotient(table, "missing", "lacking", HOUR_SECONDS)
    add_quotient(table, "idle", IDLE, HOUR_SECONDS)
    add_quotient(table, "use", UTILIZED, USE_KNOWN)
    add_quotient(table, "kwh", JOULES, int(JOULES_PER_KWH))
    add_transformation(table, "sortBy", sort=[{"field": "time", "desc": True}])
    columns = {
        "time": column("Ended", "dateTimeAsIso", width=110),
        **place_columns(store, with_gpu=False),
        "job_id": column("ID", width=124),
        "user": column("User"),
        "job_name": column("Name"),
        "command": column("Command"),
        "duration_seconds": column("Time", "s", width=96),
        "hours": column("GPU h", decimals=2, width=90) | _UNKNOWN,
        "idle": column("Idle h", decimals=2, width=86) | _UNKNOWN,
        "use": column("Use", "percentunit", 0, width=76) | _UNKNOWN,
        "kwh": column("kWh", decimals=2, width=90) | _UNKNOWN,
        "missing": column("Missing h", decimals=2, width=114) | _MISSING,
        "verdict": column("Verdict"),
    }
    return arrange(table, columns, hidden=[IS_END, *AMOUNTS, END_HELD, "lacking"])
