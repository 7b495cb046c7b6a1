"""The ledger's fields from which `gpumon report --demand` tells whether GPUs were short."""

# fmt: off
# ruff: noqa: E501
from gpumon.model.metric import AMOUNT, LEDGER, MEAN, SECONDS, rows

LONG_IDLE_MINUTES = 10  # a shorter pause may be a checkpoint, or the loading of data

DEMAND_FIELDS = rows(
    LEDGER,
    ("demand_known_seconds", SECONDS, AMOUNT, MEAN, "The part of `interval_seconds` for which the other fields of [demand](demand.md) were booked. Those are absent where they are 0"),
    ("demand_withheld_seconds", SECONDS, AMOUNT, MEAN, "Unheld time in which the GPU was not free: it was claimed, out of service, in MIG mode, or of unknown state"),
    ("demand_idle_seconds", SECONDS, AMOUNT, MEAN, f"Held time in which all of the GPU's holders had been idle for at least {LONG_IDLE_MINUTES} minutes"),
    ("demand_waiting_seconds", SECONDS, AMOUNT, MEAN, "The GPU time that runs waited for in `gpumon run --free`. A run's request is divided among the GPUs that it could use"),
    ("demand_mig_seconds", SECONDS, AMOUNT, MEAN, "Time in MIG mode"),
    ("demand_mig_free_seconds", SECONDS, AMOUNT, MEAN, "The time in which a MIG instance was free, added up over the instances"),
)
