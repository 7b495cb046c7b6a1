"""The amounts in which the daemon books the causes of GPU time."""

# fmt: off
# ruff: noqa: E501
from gpumon.model.metric import AMOUNT, COUNTER, JOULES, LEDGER, MEAN, NONE, SECONDS, rows

# A holder, its board and its jobs' parts all have these. An amount of 0 is left out.
CAUSE_FIELDS = rows(
    LEDGER,
    ("cause_work_seconds", SECONDS, AMOUNT, MEAN, "Held time whose [cause](causes.md) is work, unless the job fails later"),
    ("cause_work_joules", JOULES, AMOUNT, MEAN, "Energy in that time"),
    ("cause_waiting_seconds", SECONDS, AMOUNT, MEAN, "Held time in which a job waited for input"),
    ("cause_waiting_joules", JOULES, AMOUNT, MEAN, "That time's share of the interval's energy"),
    ("cause_hung_seconds", SECONDS, AMOUNT, MEAN, "Held time in which a job hung. A hang's first 5 minutes are booked at their end"),
    ("cause_hung_joules", JOULES, AMOUNT, MEAN, "Energy in that time"),
    ("cause_idle_seconds", SECONDS, AMOUNT, MEAN, "Held time that was idle, and not hung"),
    ("cause_idle_joules", JOULES, AMOUNT, MEAN, "Energy in that time"),
    ("cause_hung_idle_seconds", SECONDS, AMOUNT, MEAN, "The part of `cause_hung_seconds` that is also in `idle_seconds`"),
)

SERVICE_FIELDS = rows(
    LEDGER,
    ("out_of_service_seconds", SECONDS, AMOUNT, MEAN, "The part of `unheld_seconds` in which the GPU was drained or faulty; absent if none"),
    ("out_of_service_joules", JOULES, AMOUNT, MEAN, "Energy in that time"),
)

PART_CAUSE_FIELDS = {
    f"part_{name}": row._replace(name=f"part_{name}", kind=COUNTER, roll_up=NONE, help=f"Its `{name}` so far")
    for name, row in CAUSE_FIELDS.items()
}
