"""The home page: the state of every GPU now."""

from grafana.source import states
from grafana.source.panels import chart, folded, number
from grafana.source.tables import column, grid, listing, place_columns

HEADLINES = {
    "Free": ("green", "No process holds them, and they are fit for work."),
    "Busy": ("blue", "Held, and a holder is working."),
    "Held but idle": ("orange", "Held, and no holder is working."),
    "Faulty": ("red", "Not held, and not fit for work. The Health page also counts held ones."),
    "Down": ("red", "The agent reports that they do not answer."),
    "Silent": ("red", "Seen in the last 24 hours, but not recently."),
    "MIG or unknown": ("purple", "Split into unheld instances, or their state is not known."),
}
GPU_COLUMNS = {
    "model": column("Model"),
    "state": column("State", words=states.WORDS, width=84),
    "utilization": column("Use", "percent", 0, width=76),
    "memory": column("Memory", "bytes", 1, width=104),
    "temperature": column("°C", decimals=0, width=66),
    "power": column("Power", "watt", 0, width=92),
    "seen": column("Last seen", "dateTimeFromNow", width=150),
    "uuid": column("UUID", width=350),
}
HOLDER_COLUMNS = {
    "user": column("User"),
    "command": column("Command"),
    "job_id": column("Job"),
    "pod_namespace": column("Namespace"),
    "pod_name": column("Pod"),
    "container": column("Container"),
    "memory": column("Memory", "bytes", 1, width=104),
    "idle_since": column("Idle since", "dateTimeFromNow", width=150),
}


def build(store):
    queries, place, by = store.fleet, place_columns(store), ("host", "gpu")
    counts, power = queries.counts(), [queries.total_power()]
    content = [
        *(
            number(title, text, counts[title], color=color, width=3)
            for title, (color, text) in HEADLINES.items()
        ),
        number("Total power", "Of the GPUs that are up.", power, "watt", "text", 3, "-", 2),
        grid(
            "GPUs at a glance", "By their index.", queries.each_state(), states.WORDS, place["host"]
        ),
        chart("Power", [queries.power()], "watt", "The sum of each GPU's mean.").max_data_points(
            300
        ),
        chart("Mean utilization", [queries.utilization()], "percent").max_data_points(300),
        folded(
            "Each GPU and its holders",
            [
                listing("GPUs now", queries.gpus(), place | GPU_COLUMNS, height=14, by=by),
                listing("Recent holders", queries.holders(), place | HOLDER_COLUMNS, by=by),
            ],
        ),
    ]
    question = "Which GPUs are free, busy, held but idle, faulty, down or silent?"
    # The two charts read every point of the period, a million for 15 minutes of 1,024 GPUs.
    return store.board("fleet", "Fleet", question, content, period="15m")
