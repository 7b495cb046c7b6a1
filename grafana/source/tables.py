"""The dashboards' tables."""

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

from grafana.source.panels import ABSENT, add_transformation, new_panel

_LINK = "?${__url_time_range}&${datasource:queryparam}&${series:queryparam}"


def column(heading, unit=None, decimals=None, value_texts=None, width=None):
    """Returns a column's settings. `value_texts` maps a value to its text and its colour.

    A column without a width shares the remaining space, and its text wraps.
    """
    settings = {"displayName": heading, "unit": unit, "decimals": decimals}
    settings |= {"custom.width": width} if width else {"custom.minWidth": 110}
    settings["custom.wrapText"] = True
    if value_texts:
        shown = {str(value): {"text": text, "color": c} for value, (text, c) in value_texts.items()}
        settings["mappings"] = [{"type": "value", "options": shown}]
        settings["custom.cellOptions"] = {"type": "color-text"}
    return settings


def place_columns(store, with_gpu=True):
    """Returns the columns for the host and the GPU, which link to the Host page."""
    to_host = f"/d/gpumon-host{store.SUFFIX}{_LINK}&var-host=${{__data.fields.host:percentencode}}"
    to_gpu = to_host + "&var-gpu=${__data.fields.gpu:percentencode}"
    columns = {"host": column("Host") | _link(to_host)}
    return columns | ({"gpu": column("GPU", width=76) | _link(to_gpu)} if with_gpu else {})


def _link(url):
    return {"links": [{"title": "Host and GPU", "url": url}]}


def _values(settings):
    return [DynamicConfigValue(key, value) for key, value in settings.items() if value is not None]


def new_table(title, text, targets, width=24, height=10):
    return new_panel(table, title, text, targets, width, height).no_value("-")


def keep_positive(panel, field, least=0):
    is_more = {"fieldName": field, "config": {"id": "greater", "options": {"value": least}}}
    add_transformation(panel, "filterByValue", type="include", match="all", filters=[is_more])


def joined(title, text, height, rows, columns):
    """Returns a table with the rows of all targets, and only these columns."""
    panel = new_table(title, text, rows.targets, height=height)
    fields = [rows.names.get(name, name) for name in columns]
    # Rows join only if one target keeps its time.
    if rows.targets[1:] and "Time" in fields and rows.are_joined:
        others = {"id": "byRefId", "options": "/^[B-Z]$/"}
        add_transformation(panel, "filterFieldsByName", others, exclude={"names": ["Time"]})
    parts = [name for names in rows.last_known_of.values() for name in names]
    parts += [rows.only_without] if rows.only_without else []
    add_transformation(
        panel, "filterFieldsByName", include={"names": list(dict.fromkeys(fields + parts))}
    )
    if rows.targets[1:]:
        add_transformation(panel, "merge")
    if rows.only_without:
        is_null = {"fieldName": rows.only_without, "config": {"id": "isNull", "options": {}}}
        add_transformation(panel, "filterByValue", type="include", match="all", filters=[is_null])
        add_transformation(panel, "filterFieldsByName", exclude={"names": [rows.only_without]})
    for name, names in rows.last_known_of.items():
        last = {"include": names, "reducer": "lastNotNull"}
        add_transformation(panel, "calculateField", mode="reduceRow", reduce=last, alias=name)
    if numbers := [
        name for name in ("gpu", *rows.numbers) if name in columns
    ]:  # so that 2 sorts before 10
        conversions = [{"targetField": name, "destinationType": "number"} for name in numbers]
        add_transformation(panel, "convertFieldType", conversions=conversions)
    return panel


def sort_by(panel, rows, by):
    for name in reversed(by):  # one transformation sorts by one column
        field = rows.names.get(name.lstrip("-"), name.lstrip("-"))
        add_transformation(panel, "sortBy", sort=[{"field": field, "desc": name.startswith("-")}])


def add_quotient(panel, name, field, divisor):
    add_calculation(panel, name, field, "/", divisor)


def add_calculation(panel, name, field, operator, operand):
    """Adds a column. `operand` is a number, or the name of another field."""
    left, right = (
        {"matcher": {"id": "byName", "options": each}}
        if isinstance(each, str)
        else {"fixed": str(each)}
        for each in (field, operand)
    )
    binary = {"left": left, "operator": operator, "right": right}
    add_transformation(panel, "calculateField", mode="binary", binary=binary, alias=name)


def arrange(panel, columns, hidden=()):
    order = {name: index for index, name in enumerate(columns)}
    add_transformation(
        panel, "organize", indexByName=order, excludeByName=dict.fromkeys(hidden, True)
    )
    for name, settings in columns.items():
        panel.override_by_name(name, _values(settings))
    return panel.filterable(True)


def table_panel(title, rows, columns, text="", height=10, by=(), quotients={}):  # noqa: B006
    """Returns a table, sorted by the columns in `by`. A leading minus sorts in descending order.

    `quotients` gives the field and the divisor for each column that is calculated.
    """
    sources = [field for field, _ in quotients.values()]
    panel = joined(title, text, height, rows, [*columns, *sources])
    for name, (field, divisor) in quotients.items():
        add_quotient(panel, name, field, divisor)
    sort_by(panel, rows, by)
    if rows.has_absent:
        panel.mappings([{"type": "value", "options": {str(ABSENT): {"text": "-"}}}])
    hidden = [*sources, *(name for names in rows.last_known_of.values() for name in names)]
    return arrange(panel, {rows.names.get(n, n): each for n, each in columns.items()}, hidden)


def grid(title, text, rows, value_texts, link):
    """Returns a table with a row for each host, and a coloured cell for each of its GPUs."""
    panel = joined(title, text, 10, rows, ["host", "uuid", "gpu", "state"]).no_value(" ")
    sort_by(panel, rows, ["gpu"])
    value = rows.names.get("state", "state")
    add_transformation(
        panel,
        "groupingToMatrix",
        rowField="host",
        columnField="gpu",
        valueField=value,
        emptyValue="null",
    )
    add_transformation(panel, "sortBy", sort=[{"field": "host\\gpu"}])
    cells = column(None, value_texts=value_texts) | {
        "custom.minWidth": 76,
        "custom.align": "center",
    }
    cells["custom.cellOptions"] = {"type": "color-background", "mode": "basic"}
    cells["color"] = {"mode": "fixed", "fixedColor": "transparent"}
    url = link["links"][0]["url"].replace("__data.fields.host", "__value.raw")
    panel.override_by_regexp(r"/^\d+$/", _values(cells | {"custom.wrapText": False}))
    return panel.override_by_name("host\\gpu", _values(column("Host", width=220) | _link(url)))


def totals(title, text, rows, keys, amounts):
    """Returns a table that adds up the `amounts` of all targets' rows with the same `keys`."""
    if rows.names:  # the server has added them up
        return table_panel(title, rows, keys | amounts, text, by=[f"-{next(iter(amounts))}"])
    panel = new_table(title, text, rows.targets)
    add_transformation(
        panel, "merge"
    )  # each target has a time of its own, so no two rows become one
    groups = {name: {"operation": "groupby", "aggregations": []} for name in keys}
    sums = {name: {"operation": "aggregate", "aggregations": ["sum"]} for name in amounts}
    add_transformation(panel, "groupBy", fields=groups | sums)
    columns = keys | {f"{name} (sum)": settings for name, settings in amounts.items()}
    sort_by(panel, rows, [f"-{list(columns)[len(keys)]}"])
    return arrange(panel, columns)
