"""The home page: the state of every GPU now."""

from grafana.source import states
from grafana.source.influxql import (
    CHOSEN,
    GPU_COLUMN,
    GPUS,
    HOST_COLUMN,
    LAST_DAY,
    PROCESSES,
    RECENT,
    board,
    each_gpu_now,
    lines,
    over_time,
    rows,
)
from grafana.source.panels import chart, column, listing

UTILIZATION = 'mean("utilization_percent") AS "utilization"'
USE = each_gpu_now('last("gpu_state") AS "state"')
POWER = 'last("power_watts") AS "power"'
PER_GPU = 'GROUP BY "host", "uuid"'


def _count(source, where='"up" >= 0', sign=1):
    return rows(f'SELECT count("up") * {sign} AS "gpus" FROM {source} WHERE {where}')


def _newest(period, more="", where="\"uuid\" != ''", by=PER_GPU):
    """A GPU that has never answered has no UUID: it can be down, but not silent."""
    return (
        f'SELECT last("up") AS "up"{more} FROM {GPUS} WHERE {period} AND {CHOSEN} AND {where} {by}'
    )


def down():
    newest = _newest(RECENT, where="\"gpu\" != ''", by=f'{PER_GPU}, "gpu"')
    return _count(f"({newest})", '"up" = 0')


def _headlines():
    def using(state, sign=1):
        return _count(USE, f'"up" = 1 AND "state" = {state:d}', sign)

    counts = {
        **{title: [using(state)] for title, state in states.COUNTED.items()},
        "Down": [down()],
        # InfluxQL cannot ask for what is absent, so these two are differences.
        "Silent": [_count(f"({_newest(LAST_DAY)})"), _count(f"({_newest(RECENT)})", sign=-1)],
        "MIG or unknown": [
            _count(USE, '"up" = 1'),
            *(using(state, -1) for state in states.COUNTED.values()),
        ],
    }
    power = rows(f'SELECT sum("power") AS "power" FROM {each_gpu_now(POWER)} WHERE "up" = 1')
    return states.headlines(counts, power)


def _gpus():
    readings = each_gpu_now(
        f'{UTILIZATION}, last("memory_used_bytes") AS "memory",'
        f' last("temperature_celsius") AS "temperature", {POWER}'
    )
    targets = [
        _newest(LAST_DAY, ', "gpu", "model"'),
        f'SELECT last("up") AS "status", "gpu" FROM {GPUS} WHERE {RECENT} AND {CHOSEN} {PER_GPU}',
        f'SELECT "utilization", "memory", "temperature", "power" FROM {readings}'
        f' WHERE "up" = 1 {PER_GPU}',
        f'SELECT "state" AS "use" FROM {USE} WHERE "up" = 1 {PER_GPU}',
    ]
    columns = {"host": HOST_COLUMN, "gpu": GPU_COLUMN, **states.COLUMNS}
    columns["Time"] = column("Last seen", "dateTimeFromNow")
    return listing("GPUs now", [*map(rows, targets)], columns, height=12, by=("host", "gpu"))


def _holders():
    query = (
        'SELECT last("processes") AS "processes", "memory_used_bytes" AS "memory",'
        f' "idle_since_seconds" * 1000 AS "idle_since" FROM {PROCESSES} WHERE {RECENT} AND {CHOSEN}'
        ' GROUP BY "host", "gpu", "user", "command", "job_id", "container", "pod"'
    )
    columns = {
        "host": HOST_COLUMN,
        "gpu": GPU_COLUMN,
        **states.HOLDER_COLUMNS,
        "container": column("Container"),
        "pod": column("Pod"),
        "idle_since": column("Idle since", "dateTimeFromNow"),
    }
    return listing("Recent holders", [rows(query)], columns, by=("host", "gpu"))


def _total_power():
    each = (
        f'SELECT mean("power_watts") AS "power" FROM {GPUS} WHERE $timeFilter AND {CHOSEN}'
        ' GROUP BY time($__interval), "host", "uuid" fill(none)'
    )
    total = f'SELECT sum("power") FROM ({each}) WHERE $timeFilter GROUP BY time($__interval)'
    return lines(f"{total} fill(null)", "all GPUs")


def build():
    utilization = over_time('mean("utilization_percent")', by=(), alias="all GPUs")
    content = [
        *_headlines(),
        _gpus(),
        _holders(),
        chart("Power", [_total_power()], "watt", "The sum of each GPU's mean.").max_data_points(
            300
        ),
        chart("Mean utilization", [utilization], "percent").max_data_points(300),
    ]
    # The two charts read every point of the period, a million for 15 minutes of 1,024 GPUs.
    return board("gpumon-fleet", "Fleet", states.QUESTION, content, period="15m").build()
