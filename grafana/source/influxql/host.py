"""The Host page's figures and marks."""

from grafana.source.influxql.language import CHOSEN, EVENTS, GPUS, HOST, rows


def overall(function, field):
    return rows(
        f'SELECT {function}("{field}") AS "value" FROM {GPUS} WHERE $timeFilter AND {CHOSEN}'
    )


def marks():
    return {
        "Xids": _marks(_events(f"{CHOSEN} AND \"kind\" = 'xid'", "host", "gpu")),
        "Thermal throttling": _marks(_throttling()),
        "Runs": _marks(_events(f'{HOST} AND "kind" =~ /^run_/', "host")),
        "Driver and GPUs": _marks(_events(f'{HOST} AND "kind" =~ /^(gpu|driver)_/', "host")),
    }


def _marks(query):
    """Grafana finds columns by any part of their name, which starts with the series name.

    So these have names that no series has. It also drops a row with an empty column.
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
    """The minute in which each stretch starts: a mark for every sample would hide the chart."""
    minutes = (
        'SELECT difference(max("throttle_thermal")) AS "start", first("health_reason") AS "reason"'
        f' FROM {GPUS} WHERE $timeFilter AND {CHOSEN} AND "throttle_thermal" = 1'
        ' GROUP BY time(1m), "host", "gpu" fill(0)'
    )
    return (
        f'SELECT "host" AS "title", "reason" AS "mark_text", {_tags("gpu")} FROM ({minutes})'
        ' WHERE $timeFilter AND "start" > 0 LIMIT 500'
    )
