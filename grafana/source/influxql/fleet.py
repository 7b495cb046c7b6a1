"""The Fleet page's queries."""

from gpumon.model.catalogue import GPU, MIG
from gpumon.model.states import GpuState, Health
from grafana.source import states
from grafana.source.influxql.language import (
    CHOSEN_GPUS,
    GPUS,
    PROCESSES,
    RECENT,
    SOURCES,
    STILL_LISTED,
    last_of_each_gpu,
    lines,
    rows,
    time_series,
)
from grafana.source.panels import TableQuery

STATE = last_of_each_gpu('last("gpu_state") AS "state"')
WITH_HEALTH = last_of_each_gpu('last("gpu_state") AS "state", last("health") AS "health"')
POWER = 'last("power_watts") AS "power"'
PER_GPU = 'GROUP BY "host", "uuid"'


def _count(source, where='"up" >= 0', sign=1):
    return rows(f'SELECT count("up") * {sign} AS "gpus" FROM {source} WHERE {where}')


def _newest(period, value='last("up") AS "up"', where="\"uuid\" != ''", by=PER_GPU):
    """Selects each GPU's last value. By default it skips GPUs that have never given a UUID."""
    return f"SELECT {value} FROM {GPUS} WHERE {period} AND {CHOSEN_GPUS} AND {where} {by}"


def _each_now(value='last("up") AS "up"'):
    return _newest(RECENT, value, "\"gpu\" != ''", f'{PER_GPU}, "gpu"')


def down():
    return _count(f"({_each_now()})", '"up" = 0')


def _free_instances():
    each = (
        f'SELECT last("gpu_state") AS "state" FROM {SOURCES[MIG]} WHERE {RECENT} AND {CHOSEN_GPUS}'
        f' {PER_GPU}, "mig_instance"'
    )
    return rows(
        f'SELECT count("state") AS "instances" FROM ({each}) WHERE "state" = {GpuState.FREE:d}'
    )


def counts():
    def in_state(state, sign=1):
        return _count(STATE, f'"up" = 1 AND "state" = {state:d}', sign)

    def faulty(condition, sign=1):
        return _count(
            WITH_HEALTH, f'"up" = 1 AND "health" = {Health.FAULTY:d} AND {condition}', sign
        )

    by_state = {title: [in_state(state)] for title, state in states.COUNTED.items()}
    for title in states.MAY_BE_FAULTY:
        by_state[title].append(faulty(f'"state" = {states.COUNTED[title]:d}', -1))
    return {
        **by_state,
        "Faulty": [*by_state["Faulty"], faulty(f'"state" != {GpuState.FAULTY:d}')],
        states.FREE_INSTANCES: [_free_instances()],
        "Down": [down()],
        # InfluxQL cannot ask for what is absent, so these two are differences.
        "Silent": [_count(f"({_newest(STILL_LISTED)})"), _count(f"({_newest(RECENT)})", sign=-1)],
        "MIG or unknown": [
            _count(STATE, '"up" = 1'),
            *(in_state(state, -1) for state in states.COUNTED.values()),
        ],
    }


def total_power():
    return rows(f'SELECT sum("power") AS "power" FROM {last_of_each_gpu(POWER)} WHERE "up" = 1')


def each_state():
    """Returns three columns for a GPU's state, of which the last known one is shown.

    They give "silent" for every listed GPU, "down" or "unknown" for a GPU with a recent point,
    and the stored state for a GPU that is up.
    """
    answer = f'{GpuState.DOWN:d} - last("up") * {GpuState.DOWN - GpuState.UNKNOWN} AS "answer"'
    targets = [
        _newest(STILL_LISTED, f'last("up") * 0 + {states.SILENT} AS "silent", "gpu", "model"'),
        _each_now(answer),
        f'SELECT "state" AS "use" FROM {STATE} WHERE "up" = 1 {PER_GPU}',
    ]
    return TableQuery(
        [*map(rows, targets)], {"seen": "Time"}, {"state": ["silent", "answer", "use"]}
    )


def gpus():
    readings = last_of_each_gpu(
        'mean("utilization_percent") AS "utilization", last("memory_used_bytes") AS "memory",'
        f' last("temperature_celsius") AS "temperature", {POWER}'
    )
    query = f'SELECT "utilization", "memory", "temperature", "power" FROM {readings}'
    each = each_state()
    return each._replace(targets=[*each.targets, rows(f'{query} WHERE "up" = 1 {PER_GPU}')])


def holders():
    query = (
        'SELECT last("processes") AS "processes", "memory_used_bytes" AS "memory",'
        f' "idle_since_seconds" * 1000 AS "idle_since" FROM {PROCESSES}'
        f" WHERE {RECENT} AND {CHOSEN_GPUS}"
        ' GROUP BY "host", "gpu", "user", "command", "job_id", "container", "pod_namespace",'
        ' "pod_name"'
    )
    return TableQuery([rows(query)])


def _last_full_sample(*fields):
    """The fields beside `last` are from the same point, so one that has ended is absent."""
    values = ", ".join(['last("gpu_state") AS "state"', *(f'"{name}"' for name in fields)])
    return f"({_each_now(values)})"


def waiting_runs():
    return rows(f'SELECT sum("host_waiting_runs") FROM {_last_full_sample("host_waiting_runs")}')


def drains():
    times = {name: f"{name}_seconds" for name in ("drained_since", "claimed_since")}
    texts = ("drained_by", "drained_reason", "claimed_by")
    values = [f'"{field}" * 1000 AS "{name}"' for name, field in times.items()]
    values += [f'"{name}"' for name in texts]
    source = _last_full_sample(*times.values(), *texts)
    has_one = " OR ".join(f'"{field}" >= 0' for field in times.values())
    query = f'SELECT {", ".join(values)} FROM {source} WHERE {has_one} GROUP BY "host", "gpu"'
    return TableQuery([rows(query)])


def power():
    """Sums the GPUs' power. It leaves out the newest steps, which some hosts have not yet sent."""
    when = "$timeFilter AND time <= now() - $recent"
    each = (
        f'SELECT mean("power_watts") AS "power" FROM {GPUS} WHERE {when} AND {CHOSEN_GPUS}'
        ' GROUP BY time($__interval), "host", "uuid" fill(none)'
    )
    total = f'SELECT sum("power") FROM ({each}) WHERE {when} GROUP BY time($__interval)'
    return lines(f"{total} fill(null)", "all GPUs")


def utilization():
    return time_series("mean", GPU, ["utilization_percent"], ())[0]
