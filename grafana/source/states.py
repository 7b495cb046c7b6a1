"""How both fleet dashboards name and show the state of a GPU."""

from gpumon.model.states import GpuState
from grafana.source.panels import column, number

SILENT = -1  # in place of `up`. InfluxQL gives no value instead
# Each shows the `gpu_state` that the daemon stored.
COUNTED = {
    "Free": GpuState.FREE,
    "Busy": GpuState.BUSY,
    "Held but idle": GpuState.IDLE,
    "Faulty": GpuState.FAULTY,
}
_HEADLINES = {
    "Free": ("green", "No process holds them, and they are fit for work."),
    "Busy": ("blue", "Held, and a holder is working."),
    "Held but idle": ("orange", "Held, and no holder is working."),
    "Faulty": ("red", "Not held, and not fit for work. The Health page also counts held ones."),
    "Down": ("red", "The agent reports that they do not answer."),
    "Silent": ("red", "Seen in the last 24 hours, but not recently."),
    "MIG or unknown": ("purple", "Split into unheld instances, or their state is not known."),
}
QUESTION = "Which GPUs are free, busy, held but idle, faulty, down or silent?"
COLUMNS = {
    "model": column("Model"),
    "status": column(
        "Status",
        words={
            1: ("up", "text"),
            0: ("down", "red"),
            SILENT: ("silent", "red"),
            None: ("silent", "red"),
        },
    ),
    "use": column(
        "Use",
        words={
            GpuState.FREE.value: ("free", "green"),
            GpuState.BUSY.value: ("busy", "blue"),
            GpuState.IDLE.value: ("held but idle", "orange"),
            GpuState.MIG.value: ("MIG", "purple"),
            GpuState.UNKNOWN.value: ("unknown", "purple"),
            GpuState.FAULTY.value: ("faulty", "red"),
            GpuState.DOWN.value: ("down", "red"),
        },
    ),
    "utilization": column("Utilization", "percent", 0),
    "memory": column("Memory used", "bytes", 1),
    "temperature": column("Temperature", "celsius", 0),
    "power": column("Power", "watt", 0),
    "uuid": column("UUID"),
}
HOLDER_COLUMNS = {
    "user": column("User"),
    "command": column("Command"),
    "job_id": column("Job"),
    "memory": column("Memory", "bytes", 1),
}


def headlines(counts, power):
    """`counts` has the targets of each state, by its title."""
    return [
        *(
            number(title, text, counts[title], color=color, width=3)
            for title, (color, text) in _HEADLINES.items()
        ),
        number(
            "Total power",
            "Of the GPUs that are up.",
            [power],
            "watt",
            width=3,
            empty="-",
            decimals=2,
        ),
    ]
