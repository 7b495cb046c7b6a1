"""The hosts that are silent and not retired, however long ago they sent their last sample.

A store's `host_scores` gives targets with a row for each host. A host is silent if the sum of its
SCORES is positive.
"""

from grafana.source.panels import add_transformation, figure_panel
from grafana.source.tables import arrange, keep_positive, new_table, place_columns, sort_by

SCORES = {"listed": 1, "marked": 1, "retired": -10, "recent": -10}
_TITLE = "Silent hosts"
_TEXT = "Each stays until it sends a sample, or gpumon health --retire is given its name."


def _only_silent(panel, rows):
    scores = [rows.names.get(name, name) for name in SCORES]
    add_transformation(panel, "filterFieldsByName", include={"names": ["host", *scores]})
    add_transformation(panel, "merge")
    total = {"include": scores, "reducer": "sum"}
    add_transformation(panel, "calculateField", mode="reduceRow", reduce=total, alias="score")
    keep_positive(panel, "score")
    return add_transformation(panel, "filterFieldsByName", include={"names": ["host", "score"]})


def count(store):
    rows = store.health.host_scores()
    panel = figure_panel(_TITLE, _TEXT, rows.targets, "count", "red").no_value("0")
    return _only_silent(panel, rows)


def table(store):
    rows = store.health.host_scores()
    panel = _only_silent(new_table(_TITLE, _TEXT, rows.targets, width=6, height=7), rows)
    sort_by(panel, rows, ["host"])
    return arrange(panel, place_columns(store, with_gpu=False), hidden=["score"])
