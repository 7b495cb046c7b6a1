"""Lays out line charts on one time axis, for the template charts.html.

Times are seconds since 1970, shown in local time. Lines with the same label share a look and a
legend entry. Up to 8 lines differ in both colour and dashes, and up to 64 in one of them. A line or
a chart without values is left out.
"""

import json
import math
import statistics
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from gpumon.model.formats import short_number
from gpumon.views.html.page import Level
from gpumon.views.html.time_axis import TimeAxis, clock_text, crowded_sizes, ticks, zones

COLUMNS = 500  # denser values are averaged, which bounds the size of the page
GAP_STEPS = 1.75  # values further apart than this many steps are not joined
MAX_LISTED_MARKS, MAX_ENTRIES_OF_PIN = 20, 4
_HEIGHT = 130
_MARK_SPACING = 0.018  # marks closer than this share of the width get one number
# Each has a contrast of 3:1 on both the light and the dark background.
_COLOURS = ("#2f6fde", "#d47200", "#1d9e6b", "#d6455d", "#8e5fd3", "#1596b0", "#a88b17", "#7a8699")
_DASHES = (None, "8 4", "1 4", "10 4 1 4", "4 4", "18 5", "9 4 1 4 1 4", "1 3 1 8")
_SEVERITY: tuple[Level, ...] = ("good", "info", "warn", "bad")

Values = list[tuple[float, float]]


class Line(NamedTuple):
    label: str
    points: Sequence[tuple[float, float | None]]  # (time, value) in order of time; None is a gap


class Chart(NamedTuple):
    title: str
    unit: str
    lines: Sequence[Line]
    top: float | None = None  # the axis runs from 0 to at least this


class Mark(NamedTuple):
    """An event to mark on the time axis."""

    time: float
    text: str
    level: Level = "info"


class BandSpan(NamedTuple):
    start: float
    end: float
    style: str  # CSS classes
    label: str  # drawn inside the span
    text: str  # shown under the pointer


class Band(NamedTuple):
    """A row of spans above the charts."""

    label: str
    spans: Sequence[BandSpan]


class LineStyle(NamedTuple):
    colour: str
    dashes: str | None


class Tick(NamedTuple):
    x: str
    label: str
    crowded_sizes: list[str]  # a chart of these sizes leaves the label out


class SvgPath(NamedTuple):
    label: str
    style: str
    commands: str  # the attribute `d`


class Plot(NamedTuple):
    title: str
    unit: str
    levels: list[tuple[int, str]]  # the y and the label of each grid line
    paths: list[SvgPath]
    lines: list[tuple[str, list[Values]]]

    @property
    def as_json(self) -> str:
        """Gives the lines to the script that shows the values under the pointer."""
        rounded = [
            [label, [[round(t, 1), round(value, 2)] for part in parts for t, value in part]]
            for label, parts in self.lines
        ]
        return json.dumps(rounded, separators=(",", ":"))


class Pin(NamedTuple):
    """One numbered marker. It spans all marks that are too close to have a number each."""

    xs: tuple[str, str, str]  # its start, middle and end
    level: Level  # of the most severe mark
    lines: list[tuple[str, Level]]  # the x of each listed mark
    entries: list[tuple[str, str]]  # the time and the text of each listed mark


class Drawing(NamedTuple):
    plots: list[Plot]
    line_styles: dict[str, LineStyle]  # by label
    ticks: list[Tick]
    pins: list[Pin]
    zones: str
    axis: TimeAxis
    reach: float  # the pointer shows a value only if it is within this many seconds
    bands: Sequence[Band] = ()
    height: int = _HEIGHT

    @property
    def lists_pins(self) -> bool:
        return 0 < len(self.pins) <= MAX_LISTED_MARKS


def time_charts(
    charts: Sequence[Chart],
    start: float,
    end: float,
    marks: Sequence[Mark] = (),
    step: float | None = None,
    bands: Sequence[Band] = (),
) -> Drawing:
    """Lays out the charts. `step` is the normal time between values; by default, their median."""
    axis = TimeAxis(start, max(end, start + 1))
    plots = [plot for chart in charts if (plot := _plot(chart, axis, step))]
    labels = dict.fromkeys(path.label for plot in plots for path in plot.paths)
    groups = _group_marks(sorted(mark for mark in marks if start <= mark.time <= axis.end), axis)
    return Drawing(
        plots,
        {label: _line_style(number) for number, label in enumerate(labels)},
        _ticks(axis),
        [_pin(group, axis) for group in groups],
        zones(axis),
        axis,
        max(step or 0, (axis.end - axis.start) / COLUMNS),
        bands,
    )


def _ticks(axis: TimeAxis) -> list[Tick]:
    labels = ticks(axis)
    crowded = crowded_sizes([(axis.share(moment), text) for moment, text in labels])
    return [
        Tick(axis.x(moment), text, sizes)
        for (moment, text), sizes in zip(labels, crowded, strict=True)
    ]


def _plot(chart: Chart, axis: TimeAxis, step: float | None) -> Plot | None:
    lines = [(line.label, _segments(line, axis, step)) for line in chart.lines]
    if not (values := [value for _, parts in lines for part in parts for _, value in part]):
        return None
    levels = _grid_levels(max(*values, chart.top or 0))
    top = levels[-1]
    return Plot(
        chart.title,
        chart.unit,
        [(round(_HEIGHT * (1 - level / top)), short_number(level)) for level in levels],
        [path for label, segments in lines for path in _paths(label, segments, axis, top)],
        lines,
    )


def _paths(label: str, segments: list[Values], axis: TimeAxis, top: float) -> list[SvgPath]:
    def commands(values: Values) -> str:
        places = (f"{1000 * axis.share(t):.1f} {1000 * (1 - v / top):.0f}" for t, v in values)
        return f"M{' '.join(places)}h0"

    styles = {
        "line": "".join(commands(values) for values in segments if len(values) > 1),
        "line dots": "".join(commands(values) for values in segments if len(values) == 1),
    }
    return [SvgPath(label, style, text) for style, text in styles.items() if text]


def _line_style(number: int) -> LineStyle:
    cycle, colour = divmod(number, len(_COLOURS))
    return LineStyle(_COLOURS[colour], _DASHES[(colour + cycle) % len(_DASHES)])


def _segments(line: Line, axis: TimeAxis, step: float | None) -> list[Values]:
    """Splits a line into the parts between its gaps."""
    steps = [after[0] - before[0] for before, after in pairwise(line.points)]
    step = step or (statistics.median_low(steps) if steps else 0)
    segments: list[Values] = []
    last = -math.inf
    for moment, value in line.points:
        # A bucket may begin before the axis does.
        if value is None or not math.isfinite(value) or not axis.start - step <= moment <= axis.end:
            last = -math.inf
            continue
        if moment - last > GAP_STEPS * step:
            segments.append([])
        segments[-1].append((max(moment, axis.start), value))
        last = moment
    return [_thinned(segment, axis) for segment in segments]


def _thinned(values: Values, axis: TimeAxis) -> Values:
    """Averages the values that fall into the same one of COLUMNS columns."""
    columns = (list(c) for _, c in groupby(values, lambda v: int(axis.share(v[0]) * COLUMNS)))
    return [
        (statistics.fmean(v[0] for v in column), statistics.fmean(v[1] for v in column))
        for column in columns
    ]


def _grid_levels(highest: float) -> list[float]:
    """Returns round values for the grid lines, from 0 to at least `highest`."""
    highest = highest if highest > 1e-9 else 1
    unit = 10.0 ** math.floor(math.log10(highest / 4))
    step = next(unit * m for m in (1, 2, 2.5, 5, 10) if highest / (unit * m) <= 4.001)
    return [step * n for n in range(math.ceil(highest / step - 0.001) + 1)]


def _group_marks(marks: list[Mark], axis: TimeAxis) -> list[list[Mark]]:
    """Groups the marks that would hide each other."""
    groups: list[list[Mark]] = []
    for mark in marks:
        if not groups or axis.share(mark.time) - axis.share(groups[-1][0].time) > _MARK_SPACING:
            groups.append([])
        groups[-1].append(mark)
    return groups


def _pin(group: list[Mark], axis: TimeAxis) -> Pin:
    """Takes marks in order of time. Each is drawn and listed at its own time."""
    by_severity = sorted(group, key=lambda mark: -_SEVERITY.index(mark.level))
    listed, rest = by_severity[:MAX_ENTRIES_OF_PIN], sorted(by_severity[MAX_ENTRIES_OF_PIN:])
    entries = [(clock_text(mark.time, axis), mark.text) for mark in sorted(listed)]
    if rest:
        until = f", until {clock_text(rest[-1].time, axis)}" if rest[1:] else ""
        entries.append((clock_text(rest[0].time, axis), f"and {len(rest):,} more{until}"))
    columns = {int(axis.share(mark.time) * COLUMNS): mark for mark in reversed(listed)}
    first, last = group[0].time, group[-1].time
    return Pin(
        (axis.x(first), axis.x((first + last) / 2), axis.x(last)),
        by_severity[0].level,
        [(axis.x(mark.time), mark.level) for mark in sorted(columns.values())],
        entries,
    )
