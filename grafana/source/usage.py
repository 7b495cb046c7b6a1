"""Who used what. Every figure is a plain sum of ledger fields."""

from grafana.source.influxql import CHOSEN, GPUS, PROCESSES, board, lines
from grafana.source.jobs import ended_jobs
from grafana.source.panels import chart, column, folded, number, totals
from grafana.source.sums import summed, variables

HOUR, KWH = 3600, 3_600_000
TOTALS = {
    "GPU-hours": (PROCESSES, "held_seconds", HOUR, "Held by any process. Sharers split the time."),
    "Idle-held hours": (PROCESSES, "idle_seconds", HOUR, "The part of that time spent idle."),
    "Unheld hours": (GPUS, "unheld_seconds", HOUR, "No process held the GPU."),
    "Unattributed hours": (GPUS, "unattributed_seconds", HOUR, "Processes could not be listed."),
    "Energy": (GPUS, "energy_delta_joules", KWH, "Of the boards, held or not."),
    "Energy while unheld": (GPUS, "unheld_energy_delta_joules", KWH, "Booked to no user."),
}
SUMS = {
    "hours": column("GPU-hours", decimals=2),
    "idle": column("Idle-held hours", decimals=2),
    "kwh": column("kWh", decimals=2),
}


def _total(title, source, field, divisor, text):
    targets = summed(f'sum("{field}") / {divisor} AS "total"', source)
    unit = "suffix:kWh" if divisor == KWH else "suffix:h"
    empty = "0" if field in ("held_seconds", "unattributed_seconds") else "-"
    return number(title, text, targets, unit, empty=empty, decimals=2)


def _by(title, **headings):
    values = (
        f'sum("held_seconds") / {HOUR} AS "hours", sum("idle_seconds") / {HOUR} AS "idle",'
        f' sum("energy_delta_joules") / {KWH} AS "kwh"'
    )
    targets = summed(values, PROCESSES, " GROUP BY " + ", ".join(f'"{tag}"' for tag in headings))
    keys = {tag: column(heading) for tag, heading in headings.items()}
    return totals(title, targets, keys, SUMS)


def _running(title, field):
    query = (
        f'SELECT cumulative_sum(sum("{field}")) / {HOUR} FROM {PROCESSES}'
        f' WHERE $timeFilter AND {CHOSEN} GROUP BY time($__interval), "user" fill(0)'
    )
    return chart(title, [lines(query, "$tag_user")], "suffix:h", "Since the period's start.")


def build():
    content = [
        *(_total(title, *rest) for title, rest in TOTALS.items()),
        _by("By user", user="User"),
        _by(
            "By job", user="User", job_id="Job", command="Command", container="Container", pod="Pod"
        ),
        ended_jobs(),
        folded(
            "Over time, from raw points",
            [
                _running("GPU-hours so far", "held_seconds"),
                _running("Idle-held hours so far", "idle_seconds"),
            ],
        ),
    ]
    question = "Who used how many GPU-hours and kWh, and how much of it idle?"
    return board(
        "gpumon-usage", "Usage", question, content, variables(), period="24h", refresh="5m"
    ).build()
