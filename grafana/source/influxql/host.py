"""The Host page's figures and annotations."""

from gpumon.model.catalogue import SERVER
from gpumon.model.served import COUNT_TAG
from grafana.source.influxql.language import CHOSEN_GPUS, EVENTS, GPUS, HOST, SOURCES, lines, rows


def overall(function, field):
    return rows(
        f'SELECT {function}("{field}") AS "value" FROM {GPUS} WHERE $timeFilter AND {CHOSEN_GPUS}'
    )


def tokens_per_second():
    """Each count begins at 0, so the rise is taken within each count."""
    by = 'GROUP BY time($__interval), "host", "job_id"'
    each = (
        f'SELECT non_negative_derivative("served_tokens", 1s) AS "rate" FROM {SOURCES[SERVER]}'
        f' WHERE $timeFilter AND {HOST} GROUP BY "host", "job_id", "{COUNT_TAG}"'
    )
    query = f'SELECT mean("rate") FROM ({each}) WHERE $timeFilter {by} fill(null)'
    return lines(query, "$tag_host $tag_job_id")


def annotations():
    return {
        "Xids": _annotation(_events(f"{CHOSEN_GPUS} AND \"kind\" = 'xid'", "host", "gpu")),
        "Thermal throttling": _annotation(_throttling()),
        "Runs": _annotation(_events(f'{HOST} AND "kind" =~ /^run_/', "host")),
        "Driver and GPUs": _annotation(_events(f'{HOST} AND "kind" =~ /^(gpu|driver)_/', "host")),
    }


def _annotation(query):
    """Wraps a query as an annotation.

    Grafana finds a column by any part of its name, which starts with the series name. So the
    columns have names that no series would have. Grafana also drops a row with an empty column.
    """
    target = {"query": query, "rawQuery": True, "refId": "Anno", "fromAnnotations": True}
    target |= {"textColumn": "mark_text", "tagsColumn": "mark_tag"}
    return {"target": target}


def _tags(*names):
    return ", ".join(f'"{name}" AS "mark_tag_{name}"' for name in names)


def _events(where, *tags):
    return (
        f'SELECT "kind" AS "title", "message" AS "mark_text", {_tags(*tags)} FROM {EVENTS}'
        f" WHERE $timeFilter AND {where} ORDER BY time DESC LIMIT 500"
    )


def _throttling():
    """Selects the minutes in which throttling starts. Marking each sample would hide the chart."""
    minutes = (
        'SELECT difference(max("throttle_thermal")) AS "start", first("health_reason") AS "reason"'
        f' FROM {GPUS} WHERE $timeFilter AND {CHOSEN_GPUS} AND "throttle_thermal" = 1'
        ' GROUP BY time(1m), "host", "gpu" fill(0)'
    )
    return (
        f'SELECT "host" AS "title", "reason" AS "mark_text", {_tags("gpu")} FROM ({minutes})'
        ' WHERE $timeFilter AND "start" > 0 LIMIT 500'
    )
