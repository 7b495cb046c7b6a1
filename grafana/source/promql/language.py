"""What the PromQL queries share. They use nothing that only VictoriaMetrics has."""

from string import ascii_uppercase

from gpumon.model import catalogue
from gpumon.model.exposition import INFO
from gpumon.model.states import SILENT_LISTED_HOURS
from gpumon.storage.influx import texts
from grafana.source import panels
from grafana.source.panels import ABSENT, TableQuery

KIND, SUFFIX = "prometheus", "-promql"
PER_GPU = "host, gpu, uuid"
STILL_LISTED = f"{SILENT_LISTED_HOURS}h"
MARKS_KEPT = "5y"  # how far back the marks of presence are read
_FUNCTIONS = {"mean": "avg", "max": "max"}


def metric(field, measurement=catalogue.GPU, *more, of_all_gpus=False):
    # The selector uses __name__, because a series name need not be a PromQL identifier.
    name = field if measurement == catalogue.GPU else f"{measurement}_{field}"
    conditions = [f'__name__="${{series:raw}}_{name}"', 'host=~"$host"']
    if "gpu" in catalogue.TAGS[measurement] and not of_all_gpus:
        conditions.append('gpu=~"$gpu|"' if measurement == catalogue.EVENT else 'gpu=~"$gpu"')
    return f"{{{', '.join([*conditions, *more])}}}"


def per_group(selector, by=PER_GPU, function="last", period="$recent"):
    """Gives a value per group. `max by` also merges the copies of two scrapers or agents."""
    return f"max by ({by}) ({function}_over_time({selector}[{period}]))"


def last_seen(selector, by):
    earlier = f"max_over_time(timestamp({selector})[{STILL_LISTED}:5m])"
    return f"1000 * max by ({by}) (timestamp({selector}) or {earlier})"


def with_texts(expression, names):
    """Turns these text fields into labels. VictoriaMetrics keeps all texts in one label."""
    for name in names:
        pattern = rf".*\t{name}=([^\t]*).*"
        expression = f'label_replace({expression}, "{name}", "$1", "{texts.LABEL}", "{pattern}")'
    return expression


def newest_texts(measurement, names, by, period="$recent"):
    """Gives one series for each group, with the value 1 and these fields as labels."""
    written = metric(texts.FIELD, measurement, rf'{texts.LABEL}=~".*\t{names[0]}=.*"')
    newest = f"topk by ({by}) (1, last_over_time({written}[{period}]))"
    scraped = metric(INFO, measurement)
    both = f"{with_texts(newest, names)} or topk by ({by}) (1, {scraped})"
    return f"group by ({by}, {', '.join(names)}) ({both})"


def with_labels(expression, others, names, by):
    """Copies these labels from `others`. A series without a match stays as it is."""
    joined = f"({expression}) * on ({by}) group_left ({', '.join(names)}) {others}"
    return f"({joined}) or on ({by}) ({expression})"


def events(kinds, names, limit):
    """Gives the newest events, with their time in ms as the value. A Prometheus has no events."""
    found = f"last_over_time({metric(texts.FIELD, catalogue.EVENT, kinds)}[$__range])"
    labels = [texts.TIME, *names]
    newest = with_texts(f"topk({limit}, {found})", labels)
    return f"max by (host, gpu, kind, {', '.join(labels)}) ({newest})"


def instant(expression, form="time_series"):
    return {"expr": expression, "instant": True, "range": False, "format": form}


def over_time(expression, legend):
    return {"expr": expression, "range": True, "legendFormat": legend}


def table(values, by, numbers=()):
    """Returns a table's targets, with the rows of the first expression.

    Missing values become ABSENT, because Grafana joins no columns if one of them is empty.
    """
    first, *others = values.values()
    absent = f"max by ({by}) ({first}) * 0 + {ABSENT}"
    expressions = [
        first,
        *(f"(({other}) and on ({by}) ({first})) or on ({by}) ({absent})" for other in others),
    ]
    fields = [f"Value #{letter}" for letter in ascii_uppercase] if others else ["Value"]
    targets = [instant(expression, "table") for expression in expressions]
    return TableQuery(targets, dict(zip(values, fields, strict=False)), {}, numbers, bool(others))


def time_series(function, measurement, fields, by):
    how, tags = _FUNCTIONS[function], [f"{{{{{tag}}}}}" for tag in by]

    def curve(field):
        steps = f"{how}_over_time({metric(field, measurement)}[$__interval])"
        legend = " ".join([*tags, field] if fields[1:] else tags) or "all GPUs"
        return over_time(f"{how} by ({', '.join(by)}) ({steps})", legend)

    return [curve(field) for field in fields]


def build_dashboard(name, title, question, content, more_variables=(), **options):
    up = '{__name__="${series:raw}_up"'
    variables = [
        panels.series_variable(
            'label_values({__name__=~".+_host_memory_total_bytes"}, __name__)',
            "/^(.+)_host_memory_total_bytes$/",
        ),
        panels.filter_variable("host", "Host", f"label_values({up}}}, host)"),
        panels.filter_variable("gpu", "GPU", f'label_values({up}, host=~"$host"}}, gpu)'),
        *more_variables,
    ]
    uid = f"gpumon-{name}{SUFFIX}"
    return panels.build_dashboard(
        uid, f"{title} (PromQL)", question, KIND, variables, content, **options
    )
