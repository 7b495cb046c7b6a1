"""The panels on whether GPUs were short. They keep to the rules of `gpumon report --demand`."""

from grafana.source.panels import chart
from grafana.source.tables import column, table_panel

_COLUMNS = {
    "model": column("Model"),
    "known": column("Hours known", decimals=0, width=140),
    "none_free": column("Hours with none free", decimals=0, width=190),
    "waiting": column("GPU-hours that runs waited for", decimals=2, width=260),
}
_SCOPE = "GPUs in MIG mode are left out, and so is the data of releases before 0.3."


def panels(store):
    queries = store.demand
    hours = (
        "The whole hours of the period. An hour has none free if the free time of all the model's"
        f" GPUs adds up to under half of it. {_SCOPE} The link at the top of this page says whether"
        " more GPUs would help."
    )
    free = f"The share of the recorded GPU time, by model. {_SCOPE}"
    waiting = "By gpumon run --free, as a mean over each step. It has no jobs that wait in Slurm."
    return [
        table_panel("Hours with no GPU free", queries.hours(), _COLUMNS, hours, 7, by=["model"]),
        chart("Free GPU time", [queries.free_percent()], "percent", free).interval("1h"),
        chart("GPUs that runs waited for", [queries.waited_for()], "none", waiting).interval("1h"),
    ]
