"""The Fleet page's queries."""

from gpumon.model.catalogue import GPU, MIG, PROCESS
from gpumon.model.states import GpuState
from grafana.source import states
from grafana.source.promql.language import (
    PER_GPU,
    STILL_LISTED,
    curves,
    each,
    instant,
    last_seen,
    metric,
    over_time,
    table,
)

WITH_MODEL = f"{PER_GPU}, model"
UP = each(metric("up"), WITH_MODEL)


def while_up(field, function="last"):
    return f"({each(metric(field), WITH_MODEL, function)} and {UP} == 1)"


STATE = while_up("gpu_state")
INSTANCE_STATE = each(metric("gpu_state", MIG), f"{PER_GPU}, mig_instance")
USES = {title: f"({STATE} == {state:d})" for title, state in states.COUNTED.items()}
SEEN = each(metric("up", GPU, 'uuid!=""'), WITH_MODEL, period=STILL_LISTED)
SILENT = f"({SEEN} unless on (host, uuid) {UP})"
ANY_STATE = (
    f"{STATE} or {GpuState.DOWN:d} - {UP} * {GpuState.DOWN - GpuState.UNKNOWN}"
    f" or {SILENT} * 0 + {states.SILENT}"
)


def down():
    return instant(f"count({UP} == 0)")


def counts():
    sets = {
        **USES,
        states.FREE_INSTANCES: f"{INSTANCE_STATE} == {GpuState.FREE:d} and on (host, uuid) {UP} == 1",
        "Silent": f"max by (host, uuid) {SILENT}",
        "MIG or unknown": f"{UP} == 1 unless ({' or '.join(USES.values())})",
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
    values = {f: each(metric(f, PROCESS), by) for f in ("processes", "memory_used_bytes")}
    values["memory"] = values.pop("memory_used_bytes")
    # An idle stretch that has ended is still among the recent values.
    since = f"1000 * {each(metric('idle_since_seconds', PROCESS), by)}"
    times = (each(metric(f, PROCESS), by, "count") for f in ("idle_since_seconds", "processes"))
    return table(values | {"idle_since": f"{since} and {' >= '.join(times)}"}, by)


def power():
    means = each(metric("power_watts"), "host, uuid", "avg", "$__interval")
    return over_time(f"sum({means})", "all GPUs")


def utilization():
    return curves("mean", GPU, ["utilization_percent"], ())[0]
