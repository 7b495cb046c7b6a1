"""The table of GPU-hours by cause. Each cause is a sum of ledger fields, some of them negated."""

from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.causes import Cause
from grafana.source.panels import add_transformation
from grafana.source.tables import arrange, column, keep_positive, new_table

# Older data has idle time only on its holders. Boards have the rest, and far fewer series.
_IDLE = {(PROCESS, "idle_seconds"): 1, (PROCESS, "cause_hung_idle_seconds"): -1}
_WORK, _WAITING, _HUNG = ((GPU, f"cause_{name}_seconds") for name in ("work", "waiting", "hung"))
_UNHELD, _OUT_OF_SERVICE = (GPU, "unheld_seconds"), (GPU, "out_of_service_seconds")
# By heading: the sign of each measurement's field.
TERMS = {
    "At work, or on a job that failed": {_WORK: 1},
    Cause.WAITING_FOR_INPUT.heading: {_WAITING: 1},
    Cause.HUNG.heading: {_HUNG: 1},
    Cause.HELD_BUT_IDLE.heading: _IDLE,
    Cause.UNHELD.heading: {_UNHELD: 1, _OUT_OF_SERVICE: -1},
    Cause.OUT_OF_SERVICE.heading: {_OUT_OF_SERVICE: 1},
    Cause.NOT_KNOWN.heading: {
        (GPU, "interval_seconds"): 1,
        **dict.fromkeys((_WORK, _WAITING, _HUNG, _UNHELD), -1),
        **{term: -sign for term, sign in _IDLE.items()},
    },
}
LEAST_HOURS = 1e-5  # a smaller sum comes from rounding
_TEXT = (
    "The causes of gpumon report. Grafana cannot tell which jobs have failed, so their hours stay"
    " in the first row, or under Not known. The link at the top of this page has them apart."
)


def panel(store):
    """The store's `signed_terms` gives targets, and the names of the columns of each cause."""
    targets, columns_of = store.usage.signed_terms(TERMS)
    table = new_table("By cause", _TEXT, targets, width=10)
    add_transformation(table, "merge")  # each target has a time of its own, so all rows stay
    for heading, names in columns_of.items():
        total = {"include": names, "reducer": "sum"}
        add_transformation(table, "calculateField", mode="reduceRow", reduce=total, alias=heading)
    add_transformation(table, "filterFieldsByName", include={"names": list(TERMS)})
    add_transformation(table, "reduce", reducers=["sum"])
    keep_positive(table, "Total", LEAST_HOURS)
    columns = {"Field": column("Cause"), "Total": column("GPU-hours", decimals=2, width=130)}
    return arrange(table, columns)
