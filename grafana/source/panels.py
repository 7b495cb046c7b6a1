"""The few kinds of panel that the dashboards are made of."""

from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, stat, timeseries
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    DataTransformerConfig,
    VariableOption,
)

DATASOURCE = DataSourceRef(uid="${datasource}")  # `with_datasource_type` adds its type
ABSENT = -1  # means "no value" in PromQL tables, because VictoriaMetrics leaves NaN out


class TableQuery(NamedTuple):
    """A table's targets, which are joined on the columns that all of them have."""

    targets: list
    names: dict = {}  # noqa: RUF012 (a column's field name, where the two differ)
    last_known_of: dict = {}  # noqa: RUF012 (the fields whose last known value fills a column)
    numbers: tuple = ()  # columns of numbers that the store returns as text
    has_absent: bool = False
    are_joined: bool = True  # if false, the targets' rows follow each other
    only_without: str | None = None  # rows that have this field are left out; InfluxQL cannot


class RawModel:
    """Passes plain JSON where the SDK wants a builder. The SDK has no builders for InfluxDB."""

    def __init__(self, **model):
        self.model = model

    def build(self):
        return self.model


def build_dashboard(uid, title, question, kind, variables, panels, period="1h", refresh="30s"):
    source = dashboard.DatasourceVariable("datasource").label("Data source").type(kind)
    # The SDK's own link would be hidden in a menu.
    links = RawModel(
        type="dashboards", title="gpumon", tags=[f"gpumon-{kind}"], includeVars=True, keepTime=True
    )
    builder = (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(question)
        .tags(["gpumon", f"gpumon-{kind}"])
        .time(f"now-{period}", "now")
        .refresh(refresh)
        .tooltip(1)  # one crosshair for all charts
        .link(links)
        .variables([source, *variables, _silent_after()])
    )
    for panel in panels:
        (builder.with_row if isinstance(panel, dashboard.Row) else builder.with_panel)(panel)
    _lay_out(builder.build().panels)
    return builder


def with_datasource_type(document, kind):
    if isinstance(document, list):
        return [with_datasource_type(item, kind) for item in document]
    if document == {"uid": DATASOURCE.uid}:
        return document | {"type": kind}
    if isinstance(document, dict):
        return {key: with_datasource_type(value, kind) for key, value in document.items()}
    return document


def _lay_out(panels):
    """Numbers the panels and fills the grid line by line, as if every row were open."""
    x = y = 0
    every = [each for panel in panels for each in (panel, *getattr(panel, "panels", ()))]
    for index, panel in enumerate(every):
        panel.id_val, place = index + 1, panel.grid_pos
        if x + place.w > 24:
            x, y = 0, y + every[index - 1].grid_pos.h
        place.x, place.y = x, y
        x += place.w


def _silent_after():
    return (
        dashboard.CustomVariable("recent")
        .label("Silent after")
        .description("How old a sample may be and still count as now.")
        .values("1m,5m,15m,1h")
        .current(VariableOption(text="1m", value="1m"))
    )


def series_variable(query, pattern):
    """Lists the series on each refresh, so that a page opened before the first sample fills."""
    return _variable("series", "Series", query).regex(pattern).refresh(2).sort(1)


def filter_variable(name, label, query):
    return (
        _variable(name, label, query)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(VariableOption(text=["All"], value=["$__all"]))
        .refresh(1)
        .sort(7)  # node2 before node10
    )


def hidden_variable(name, query):
    return _variable(name, name, query).hide(2).refresh(1)


def switch_variable(name, label, text):
    variable = dashboard.CustomVariable(name).label(label).description(text)
    return variable.values("Yes : 1,No : 0").current(VariableOption(text="Yes", value="1"))


def text_variable(name, label, text, value):
    variable = dashboard.TextBoxVariable(name).label(label).description(text)
    return variable.default_value(value).current(VariableOption(text=value, value=value))


def _variable(name, label, query):
    return dashboard.QueryVariable(name).label(label).datasource(DATASOURCE).query(query)


def collapsed_row(title, panels):
    """Returns a closed row. Its queries run only once it is opened."""
    row = dashboard.Row(title)
    for panel in panels:
        row.with_panel(panel)
    return row


def new_panel(kind, title, text, targets, width, height):
    panel = kind.Panel().title(title).datasource(DATASOURCE).span(width).height(height)
    for letter, target in zip(ascii_uppercase, targets, strict=False):
        panel.with_target(RawModel(refId=letter, **target))
    return panel.description(text) if text else panel


def add_transformation(panel, name, only=None, **options):
    return panel.with_transformation(DataTransformerConfig(name, filter_val=only, options=options))


def stat_panel(title, text, targets, unit="none", color="text", width=4, empty="0", decimals=0):
    """Returns a panel with one figure: the sum of what its targets return."""
    panel = figure_panel(title, text, targets, "sum", color, width)
    panel.unit(unit).decimals(decimals).no_value(empty)
    return add_transformation(panel, "reduce", reducers=["sum"]) if targets[1:] else panel


def figure_panel(title, text, targets, function, color, width=4):
    return (
        new_panel(stat, title, text, targets, width, 4)
        .graph_mode("none")
        .color_mode("value")
        .color_scheme(RawModel(mode="thresholds"))
        .thresholds(RawModel(mode="absolute", steps=_steps(color)))
        .reduce_options(common.ReduceDataOptions().calcs([function]))
    )


def _steps(color):
    return [{"color": "text", "value": None}, {"color": color, "value": 0.001}]


def chart(title, targets, unit, text="", width=12):
    panel = (
        new_panel(timeseries, title, text, targets, width, 8)
        .unit(unit)
        .span_nulls(False)
        .axis_soft_min(0)
        .line_width(1)
        .legend(common.VizLegendOptions().show_legend(True).display_mode("list"))
        .tooltip(common.VizTooltipOptions().mode("multi").sort("desc"))
    )
    return panel.axis_soft_max(100) if unit == "percent" else panel
