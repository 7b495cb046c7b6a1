"""Draws one column of a log's DataFrame as a Bokeh figure."""

import math
import numbers
from itertools import cycle
from typing import Any

from bokeh.models import HoverTool, Legend
from bokeh.palettes import Category10
from bokeh.plotting import figure

from gpumon.logs.frame import SHORT_NAMES
from gpumon.logs.kinds import READINGS
from gpumon.model.errors import UsageError
from gpumon.views.terminal.log_summary import TITLES

PERCENT_RANGE = (0, 110)
GAP_STEPS = 5  # a pause this many times the usual step breaks the line


def plot_frame(
    frame: Any,
    measurement: str,
    num_gpus: int | None,
    size: tuple[int, int],
    y_range: tuple[float, float] | None,
) -> Any:
    column = _column(frame, measurement)
    if num_gpus is not None and (not isinstance(num_gpus, numbers.Integral) or int(num_gpus) < 1):
        raise UsageError(f"num_gpus={num_gpus!r} is not a number of GPUs. Leave it out for all.")
    reading = SHORT_NAMES.get(column, column)
    unit = READINGS[reading].unit
    has_times = bool(frame["timestamp"].notna().all())
    zone = "UTC" if frame["timestamp"].dt.tz else "local"
    if y_range is None and unit == "%":
        y_range = PERCENT_RANGE
    title = TITLES.get(reading, reading)
    plot = figure(
        width=size[0],
        height=size[1],
        title=f"{title} (partial results)" if frame.attrs["partial"] else title,
        x_axis_type="datetime" if has_times else "linear",
        x_axis_label=f"Time ({zone})" if has_times else "Sample",
        y_axis_label=unit,
        **({} if y_range is None else {"y_range": y_range}),
    )
    frame = frame.assign(host=frame["host"].fillna(""))
    gpus = list(frame[["host", "gpu", "timestamp", column]].groupby(["host", "gpu"]))[:num_gpus]
    has_hosts = frame["host"].nunique() > 1
    items = []
    for ((host, index), rows), colour in zip(gpus, cycle(Category10[10])):
        name = f"GPU {index} on {host}" if has_hosts else f"GPU {index}"
        x, y = _line(rows, column, has_times)
        items.append((name, [plot.line(x, y, name=name, color=colour, line_width=2)]))
    plot.add_layout(Legend(items=items, click_policy="hide", location="top_left"), "right")
    plot.add_tools(HoverTool(tooltips=[("GPU", "$name"), (column, "@y{0,0.[00]}")]))
    return plot


def _column(frame: Any, measurement: str) -> str:
    short = {name: short for short, name in SHORT_NAMES.items()}.get(measurement, measurement)
    choices = [name for name in frame.columns if name in SHORT_NAMES or name in READINGS]
    if short not in choices:
        raise UsageError(f"This log has no {measurement!r}. Choose from {', '.join(choices)}.")
    return short


def _line(rows: Any, column: str, has_times: bool) -> tuple[Any, Any]:
    if not has_times:
        return list(range(len(rows))), rows[column].to_numpy()
    values = rows.set_index("timestamp")[column].sort_index(kind="stable")
    steps = values.index.to_series().diff()
    usual = steps[steps.dt.total_seconds() > 0].median()
    # A NaN breaks the line, so each row after a pause is preceded by a copy without a value.
    copies = 1 + (steps.dt.total_seconds() > max(GAP_STEPS * usual.total_seconds(), 5)).to_numpy()
    values = values.repeat(copies)
    values.iloc[(copies.cumsum() - 2)[copies == 2]] = math.nan
    return values.index.tz_localize(None).to_numpy(), values.to_numpy()
