"""The Fleet page's queries."""

from gpumon.model.catalogue import GPU, MIG, PROCESS
from gpumon.model.states import GpuState, Health
from grafana.source import states
from grafana.source.promql.language import (
    PER_GPU,
    STILL_LISTED,
    instant,
    last_seen,
    metric,
    newest_texts,
    over_time,
    per_group,
    table,
    time_series,
    with_labels,
)

WITH_MODEL = f"{PER_GPU}, model"
UP = per_group(metric("up"), WITH_MODEL)


def while_up(field, function="last"):
    return f"({per_group(metric(field), WITH_MODEL, function)} and {UP} == 1)"


STATE = while_up("gpu_state")
INSTANCE_STATE = per_group(metric("gpu_state", MIG), f"{PER_GPU}, mig_instance")
FREE_INSTANCES = f"{INSTANCE_STATE} == {GpuState.FREE:d} and on (host, uuid) {UP} == 1"
IN_STATE = {title: f"({STATE} == {state:d})" for title, state in states.COUNTED.items()}
FAULTY = f"({while_up('health')} == {Health.FAULTY:d})"
SEEN = per_group(metric("up", GPU, 'uuid!=""'), WITH_MODEL, period=STILL_LISTED)
SILENT = f"({SEEN} unless on (host, uuid) {UP})"
ANY_STATE = (
    f"{STATE} or {GpuState.DOWN:d} - {UP} * {GpuState.DOWN - GpuState.UNKNOWN}"
    f" or {SILENT} * 0 + {states.SILENT}"
)


def down():
    return instant(f"count({UP} == 0)")


def counts():
    sets = {
        **IN_STATE,
        **{title: f"{IN_STATE[title]} unless {FAULTY}" for title in states.MAY_BE_FAULTY},
        "Faulty": f"{IN_STATE['Faulty']} or {FAULTY}",
        states.FREE_INSTANCES: FREE_INSTANCES,
        "Silent": f"max by (host, uuid) {SILENT}",
        "MIG or unknown": f"{UP} == 1 unless ({' or '.join(IN_STATE.values())})",
    }
    return {"Down": [down()]} | {title: [instant(f"count({gpus})")] for title, gpus in sets.items()}


def total_power():
    return instant(f"sum{while_up('power_watts')}")


def each_state():
    return table({"state": ANY_STATE}, WITH_MODEL)


def gpus():
    values = {
        "seen": last_seen(metric("up"), WITH_MODEL),
        "state": ANY_STATE,
        "utilization": while_up("utilization_percent", "avg"),
        "memory": while_up("memory_used_bytes"),
        "temperature": while_up("temperature_celsius"),
        "power": while_up("power_watts"),
    }
    return table(values, WITH_MODEL)


def holders():
    by = "host, gpu, user, command, job_id, container, pod_namespace, pod_name"
    values = {f: per_group(metric(f, PROCESS), by) for f in ("processes", "memory_used_bytes")}
    values["memory"] = values.pop("memory_used_bytes")
    # The recent values still have an idle time that has ended, so every recent point must have it.
    since = f"1000 * {per_group(metric('idle_since_seconds', PROCESS), by)}"
    times = (
        per_group(metric(f, PROCESS), by, "count") for f in ("idle_since_seconds", "processes")
    )
    return table(values | {"idle_since": f"{since} and {' >= '.join(times)}"}, by)


def _in_last_full_sample(field):
    """The recent values still have a field that has ended, so its time must be the state's."""
    own, state = (
        f"max by ({PER_GPU}) (timestamp({metric(name)}))" for name in (field, "gpu_state")
    )
    return f"({per_group(metric(field))} and {own} == {state})"


def waiting_runs():
    return instant(f"sum{_in_last_full_sample('host_waiting_runs')}")


def drains():
    drained, claimed = (_in_last_full_sample(f"{x}_since_seconds") for x in ("drained", "claimed"))
    listed = f"{drained} or {claimed}"
    for since, names in ((drained, ["drained_by", "drained_reason"]), (claimed, ["claimed_by"])):
        texts = f"({newest_texts(GPU, names, PER_GPU)} and on ({PER_GPU}) {since})"
        listed = with_labels(listed, texts, names, PER_GPU)
    values = {"drained_since": f"{drained} * 1000", "claimed_since": f"{claimed} * 1000"}
    return table({"listed": listed, **values}, PER_GPU)


def power():
    means = per_group(metric("power_watts"), "host, uuid", "avg", "$__interval")
    return over_time(f"sum({means})", "all GPUs")


def utilization():
    return time_series("mean", GPU, ["utilization_percent"], ())[0]
