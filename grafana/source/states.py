"""How both fleet dashboards name and show the state of a GPU."""

from gpumon.accounting.ledger import IDLE_PERCENT
from grafana.source.panels import column, number

FREE, IDLE, BUSY = 1, 2, 3
SILENT = -1  # in place of `up`. InfluxQL gives no value instead
_HEADLINES = {
    "Free": ("green", "No process holds them."),
    "Busy": ("blue", f"Held, at a recent mean utilization of {IDLE_PERCENT:g} % or more."),
    "Held but idle": ("orange", f"Held, at a recent mean utilization under {IDLE_PERCENT:g} %."),
    "Down": ("red", "The agent reports that they do not answer."),
    "Silent": ("red", "Seen in the last 24 hours, but not recently."),
    "Use unknown": ("purple", "Up, but processes or (under MIG) utilization cannot be read."),
}
QUESTION = "Which GPUs are free, busy, held but idle, down or silent?"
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
        words={FREE: ("free", "green"), IDLE: ("held but idle", "orange"), BUSY: ("busy", "blue")},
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
            width=6,
            empty="-",
            decimals=2,
        ),
    ]
