"""The home page: the state of every GPU now."""

from gpumon.model.states import SILENT_LISTED_HOURS
from grafana.source import silent_hosts, states
from grafana.source.panels import chart, collapsed_row, stat_panel
from grafana.source.tables import column, grid, place_columns, table_panel

# The colour and the description of each count, by its title. Each dict fills a line of the page.
USE_COUNTS = {
    "Free": ("green", "Whole GPUs that a job can take: not held, claimed, drained or faulty."),
    states.FREE_INSTANCES: ("green", "As of each instance's last sample. Not counted as Free."),
    "Claimed": ("light-blue", "Reserved by gpumon run, and held by no process."),
    "Busy": ("blue", "Held, and a holder is working."),
    "Held but idle": ("orange", "Held, and no holder is working."),
}
PROBLEM_COUNTS = {
    "Faulty": ("red", "Not fit for work, whether or not they are held or drained."),
    "Down": ("red", "The agent reports that they do not answer."),
    "Drained": ("purple", "Out of service on purpose. The closed row below says why."),
    "Silent": ("red", f"GPUs seen in the last {SILENT_LISTED_HOURS} hours, but not recently."),
    "MIG or unknown": (
        "purple",
        "Unheld MIG instances, in use with no process, or not known.",
    ),
}
GPU_COLUMNS = {
    "model": column("Model"),
    "state": column("State", value_texts=states.WORDS, width=84),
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
DRAIN_COLUMNS = {
    "drained_since": column("Drained", "dateTimeFromNow", width=150),
    "drained_by": column("Drained by", width=150),
    "drained_reason": column("Reason"),
    "claimed_since": column("Claimed", "dateTimeFromNow", width=150),
    "claimed_by": column("Claimed by", width=150),
}
_WAITING = "They wait for GPUs in gpumon run --free. Jobs that wait in Slurm are not counted."


def build(store):
    queries, place, by = store.fleet, place_columns(store), ("host", "gpu")
    counts, power = queries.counts(), [queries.total_power()]

    def count_panels(titles, widths):
        for (title, (color, text)), width in zip(titles.items(), widths, strict=True):
            yield stat_panel(title, text, counts[title], color=color, width=width)

    content = [
        *count_panels(USE_COUNTS, [4] * 5),
        stat_panel("Total power", "Of the GPUs that are up.", power, "watt", empty="-", decimals=2),
        *count_panels(PROBLEM_COUNTS, [3, 3, 3, 3, 4]),
        silent_hosts.count(store),
        stat_panel("Waiting runs", _WAITING, [queries.waiting_runs()], color="orange"),
        grid(
            "GPUs at a glance", "By their index.", queries.each_state(), states.WORDS, place["host"]
        ),
        chart("Power", [queries.power()], "watt", "The sum of each GPU's mean.").max_data_points(
            300
        ),
        chart("Mean utilization", [queries.utilization()], "percent").max_data_points(300),
        collapsed_row(
            "Each GPU and its holders",
            [
                table_panel("GPUs now", queries.gpus(), place | GPU_COLUMNS, height=14, by=by),
                table_panel("Recent holders", queries.holders(), place | HOLDER_COLUMNS, by=by),
                table_panel("Drains and claims", queries.drains(), place | DRAIN_COLUMNS, by=by),
            ],
        ),
    ]
    question = "Which GPUs are free, claimed, busy, held but idle, faulty, down or silent?"
    # The two charts read every point of the period, a million for 15 minutes of 1,024 GPUs.
    return store.build_dashboard("fleet", "Fleet", question, content, period="15m")
