"""The fleet in PromQL, for VictoriaMetrics and for a Prometheus that scrapes the agents."""

from grafana.source import panels, states

PER_GPU = "host, gpu, uuid, model"


def _metric(field, filters=""):
    # By __name__, because VictoriaMetrics keeps a series name that is no PromQL identifier.
    return f'{{__name__="${{series:raw}}_{field}", host=~"$host", gpu=~"$gpu"{filters}}}'


def _each(field, function="last", period="$recent", by=PER_GPU, filters=""):
    """`max by` also folds the copies that two agents or two scrapers would make."""
    return f"max by ({by}) ({function}_over_time({_metric(field, filters)}[{period}]))"


UP = _each("up")


def _while_up(expression):
    return f"({expression} and {UP} == 1)"


def _instant(expression, form="time_series"):
    return {"expr": expression, "instant": True, "range": False, "format": form}


UTILIZATION = _each("utilization_percent", "avg")
STATE = _while_up(_each("gpu_state"))
USES = {title: f"({STATE} == {state:d})" for title, state in states.COUNTED.items()}
SEEN = _each("up", period="24h", filters=', uuid!=""')
SILENT = f"({SEEN} unless on (host, uuid) {UP})"


def _headlines():
    sets = {
        **USES,
        "Down": f"{UP} == 0",
        "Silent": f"max by (host, uuid) {SILENT}",
        "MIG or unknown": f"{UP} == 1 unless ({' or '.join(USES.values())})",
    }
    counts = {title: [_instant(f"count({gpus})")] for title, gpus in sets.items()}
    return states.headlines(counts, _instant(f"sum{_while_up(_each('power_watts'))}"))


def _table(title, values, columns, **options):
    """Grafana calls the value of each of several targets `Value #A`, `Value #B` and so on."""
    names = {name: f"Value #{chr(ord('A') + index)}" for index, name in enumerate(values)}
    if len(values) == 1:
        names = dict.fromkeys(values, "Value")
    columns = {"host": panels.column("Host"), "gpu": panels.column("GPU"), **columns}
    return panels.listing(
        title,
        [_instant(expression, "table") for expression in values.values()],
        {names.get(name, name): settings for name, settings in columns.items()},
        by=("host", "gpu"),
        **options,
    )


def _gpus():
    values = {
        "status": f"{UP} or {SILENT} * 0 + {states.SILENT}",
        "use": STATE,
        "utilization": _while_up(UTILIZATION),
        "memory": _while_up(_each("memory_used_bytes")),
        "temperature": _while_up(_each("temperature_celsius")),
        "power": _while_up(_each("power_watts")),
    }
    return _table("GPUs now", values, states.COLUMNS, height=12)


def _chart(title, total, field, unit):
    expression = f"{total}({_each(field, 'avg', '$__interval', 'host, uuid')})"
    target = {"expr": expression, "range": True, "legendFormat": "all GPUs"}
    return panels.chart(title, [target], unit).interval(
        "1m"
    )  # Prometheus's default scrape interval


def build():
    up = '{__name__="${series:raw}_up"'
    variables = [
        panels.series_variable(
            'label_values({__name__=~".+_host_memory_total_bytes"}, __name__)',
            "/^(.+)_host_memory_total_bytes$/",
        ),
        panels.filter_variable("host", "Host", f"label_values({up}}}, host)"),
        panels.filter_variable("gpu", "GPU", f'label_values({up}, host=~"$host"}}, gpu)'),
    ]
    holders = _each("process_memory_used_bytes", by="host, gpu, user, command, job_id")
    content = [
        *_headlines(),
        _gpus(),
        _table("Recent holders", {"memory": holders}, states.HOLDER_COLUMNS),
        _chart("Power", "sum", "power_watts", "watt"),
        _chart("Mean utilization", "avg", "utilization_percent", "percent"),
    ]
    uid, title = "gpumon-fleet-promql", "Fleet (PromQL)"
    return panels.board(
        uid, title, states.QUESTION, "prometheus", variables, content, "15m"
    ).build()
