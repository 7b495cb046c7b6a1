"""The Fleet page's queries."""

from gpumon.model.catalogue import GPU, MIG
from gpumon.model.states import GpuState
from grafana.source import states
from grafana.source.influxql.language import (
    CHOSEN,
    GPUS,
    PROCESSES,
    RECENT,
    SOURCES,
    STILL_LISTED,
    curves,
    each_gpu_now,
    lines,
    rows,
)
from grafana.source.panels import Rows

USE = each_gpu_now('last("gpu_state") AS "state"')
POWER = 'last("power_watts") AS "power"'
PER_GPU = 'GROUP BY "host", "uuid"'


def _count(source, where='"up" >= 0', sign=1):
    return rows(f'SELECT count("up") * {sign} AS "gpus" FROM {source} WHERE {where}')


def _newest(period, value='last("up") AS "up"', where="\"uuid\" != ''", by=PER_GPU):
    """A GPU that has never answered has no UUID: it can be down, but not silent."""
    return f"SELECT {value} FROM {GPUS} WHERE {period} AND {CHOSEN} AND {where} {by}"


def _each_now(value='last("up") AS "up"'):
    return _newest(RECENT, value, "\"gpu\" != ''", f'{PER_GPU}, "gpu"')


def down():
    return _count(f"({_each_now()})", '"up" = 0')


def _free_instances():
    each = (
        f'SELECT last("gpu_state") AS "state" FROM {SOURCES[MIG]} WHERE {RECENT} AND {CHOSEN}'
        f' {PER_GPU}, "mig_instance"'
    )
    return rows(
        f'SELECT count("state") AS "instances" FROM ({each}) WHERE "state" = {GpuState.FREE:d}'
    )


def counts():
    def using(state, sign=1):
        return _count(USE, f'"up" = 1 AND "state" = {state:d}', sign)

    return {
        **{title: [using(state)] for title, state in states.COUNTED.items()},
        states.FREE_INSTANCES: [_free_instances()],
        "Down": [down()],
        # InfluxQL cannot ask for what is absent, so these two are differences.
        "Silent": [_count(f"({_newest(STILL_LISTED)})"), _count(f"({_newest(RECENT)})", sign=-1)],
        "MIG or unknown": [
            _count(USE, '"up" = 1'),
            *(using(state, -1) for state in states.COUNTED.values()),
        ],
    }


def total_power():
    return rows(f'SELECT sum("power") AS "power" FROM {each_gpu_now(POWER)} WHERE "up" = 1')


def each_state():
    """A GPU is silent unless it has answered lately, and unknown unless its state is stored."""
    answer = f'{GpuState.DOWN:d} - last("up") * {GpuState.DOWN - GpuState.UNKNOWN} AS "answer"'
    targets = [
        _newest(STILL_LISTED, f'last("up") * 0 + {states.SILENT} AS "silent", "gpu", "model"'),
        _each_now(answer),
        f'SELECT "state" AS "use" FROM {USE} WHERE "up" = 1 {PER_GPU}',
    ]
    return Rows([*map(rows, targets)], {"seen": "Time"}, {"state": ["silent", "answer", "use"]})


def gpus():
    readings = each_gpu_now(
        'mean("utilization_percent") AS "utilization", last("memory_used_bytes") AS "memory",'
        f' last("temperature_celsius") AS "temperature", {POWER}'
    )
    query = f'SELECT "utilization", "memory", "temperature", "power" FROM {readings}'
    each = each_state()
    return each._replace(targets=[*each.targets, rows(f'{query} WHERE "up" = 1 {PER_GPU}')])


def holders():
    query = (
        'SELECT last("processes") AS "processes", "memory_used_bytes" AS "memory",'
        f' "idle_since_seconds" * 1000 AS "idle_since" FROM {PROCESSES} WHERE {RECENT} AND {CHOSEN}'
        ' GROUP BY "host", "gpu", "user", "command", "job_id", "container", "pod_namespace",'
        ' "pod_name"'
    )
    return Rows([rows(query)])


def power():
    """It ends where every host has written: the newest steps would have only some."""
    when = "$timeFilter AND time <= now() - $recent"
    each = (
        f'SELECT mean("power_watts") AS "power" FROM {GPUS} WHERE {when} AND {CHOSEN}'
        ' GROUP BY time($__interval), "host", "uuid" fill(none)'
    )
    total = f'SELECT sum("power") FROM ({each}) WHERE {when} GROUP BY time($__interval)'
    return lines(f"{total} fill(null)", "all GPUs")


def utilization():
    return curves("mean", GPU, ["utilization_percent"], ())[0]
