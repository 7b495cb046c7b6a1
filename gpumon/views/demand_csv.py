"""The CSV of `gpumon report --demand`. A released column keeps its name and its place."""

from collections.abc import Iterator

from gpumon.model.periods import iso_time
from gpumon.queries.demand import Demand
from gpumon.views.csv_tables import csv_lines
from gpumon.views.json_shapes import FORMAT_VERSION, Shape
from gpumon.views.json_shapes.demand import model_shape

_WAIT_KEYS = ("jobs", "long_waits", "median_seconds", "p90_seconds", "max_seconds")
_MEMORY_KEYS = ("jobs", "median_peak_bytes", "p90_peak_bytes", "max_peak_bytes", "total_bytes")
_GROUPS = {"slurm_waits": _WAIT_KEYS, "run_waits": _WAIT_KEYS, "memory": _MEMORY_KEYS}
_COLUMNS = (
    *("kind", "model", "mig", "gpus", "weekday", "hour"),
    *("known_hours", "none_free_hours", "short_hours", "none_free_percent"),
    *("idle_explains_percent", "idle_explains_at_most_percent", "out_of_service_explains_percent"),
    *(f"{group}_{key}" for group, keys in _GROUPS.items() for key in keys),
    *("run_waiting_gpu_hours", "conclusion", "conclusion_text", "since", "until", "format_version"),
)


def demand_csv(demand: Demand) -> Iterator[str]:
    """Returns a row for each model, and then a row for each model, weekday and hour."""
    common: Shape = {"since": iso_time(demand.period.start_ns), "format_version": FORMAT_VERSION}
    common["until"] = iso_time(demand.period.end_ns)
    models, hours = [], []
    for shape in map(model_shape, demand.models):
        names = common | {"model": shape["model"], "mig": int(shape["mig"]), "gpus": shape["gpus"]}
        flat = {f"{g}_{key}": value for g in _GROUPS for key, value in (shape[g] or {}).items()}
        models.append(shape | flat | names | {"kind": "model"})
        hours += [cell | names | {"kind": "hour"} for cell in shape["week"]]
    return csv_lines(_COLUMNS, [*models, *hours])
