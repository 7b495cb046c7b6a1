"""Line charts as inline SVG, stacked on one time axis, for the pages of html.py.

    use = Chart("Utilization", "%", [Line("GPU 0", [(t0, 97.0), (t0 + 60, None), ...])], top=100)
    power = Chart("Power", "W", [Line("GPU 0", [(t0, 610.0), ...])])
    block = time_charts([use, power], t0, t1, [Mark(t0 + 90, "GPU 0: Xid 79", "bad")], step=60)

Times are seconds since 1970, shown in local time. Lines with one label have one colour and one
legend entry; 16 can be told apart. A line or a chart with no value is left out.
"""

import math
import statistics
import time
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from itertools import groupby, pairwise
from typing import NamedTuple

from gpumon.views.html.page import Html, Level, element, joined, note, small_print

COLUMNS = 500  # denser values are averaged, which bounds the size of the page
GAP_STEPS = 1.75  # values further apart than this many steps are not joined
MAX_TICKS = 9
MAX_LISTED_MARKS = 20
_HEIGHT = 130
_MARK_SPACING = 0.018  # of the width; closer marks share a number
_DAY = 86_400
_COLOURS = ("#2f6fde", "#e8820c", "#1d9e6b", "#d6455d", "#8e5fd3", "#19a7c4", "#a88b17", "#7a8699")
_SEVERITY: tuple[Level, ...] = ("good", "info", "warn", "bad")
_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600)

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
    time: float
    text: str
    level: Level = "info"


class _Axis(NamedTuple):
    start: float
    end: float

    def share(self, moment: float) -> float:
        return (moment - self.start) / (self.end - self.start)

    def x(self, moment: float) -> str:
        return f"{self.share(moment):.2%}"


def time_charts(
    charts: Sequence[Chart],
    start: float,
    end: float,
    marks: Sequence[Mark] = (),
    step: float | None = None,
    list_marks: bool = True,
) -> Html:
    """`step` is the time between values where none is missing; by default, a line's usual one.

    Marks are drawn on every chart, with their text on hover and, if `list_marks`, in a list below.
    """
    axis = _Axis(start, max(end, start + 1))
    drawn = [
        (chart, lines)
        for chart in charts
        if (lines := [(n.label, s) for n in chart.lines if (s := _stretches(n, axis, step))])
    ]
    if not drawn:
        return note("There are no readings to draw.")
    labels = list(dict.fromkeys(label for _, lines in drawn for label, _ in lines))
    groups = _grouped(sorted(m for m in marks if start <= m.time <= axis.end), axis)
    numbered = list_marks and len(groups) <= MAX_LISTED_MARKS
    figures = (
        _figure(chart, lines, labels, axis, _marks(groups, axis, numbered))
        for chart, lines in drawn
    )
    return joined(
        [
            element(
                "div",
                _legend(labels),
                *figures,
                _mark_list(groups, axis) if numbered and groups else None,
                class_="charts",
            ),
            small_print(f"Times are {_zones(axis)}. A break in a line means no data."),
        ]
    )


def _stretches(line: Line, axis: _Axis, step: float | None) -> list[Values]:
    """The unbroken parts of a line."""
    steps = [after[0] - before[0] for before, after in pairwise(line.points)]
    step = step or (statistics.median_low(steps) if steps else 0)
    stretches: list[Values] = []
    last = -math.inf
    for moment, value in line.points:
        # A bucket may begin before the axis does.
        if value is None or not math.isfinite(value) or not axis.start - step <= moment <= axis.end:
            last = -math.inf
            continue
        if moment - last > GAP_STEPS * step:
            stretches.append([])
        stretches[-1].append((max(moment, axis.start), value))
        last = moment
    return [_thinned(stretch, axis) for stretch in stretches]


def _thinned(values: Values, axis: _Axis) -> Values:
    columns = (list(c) for _, c in groupby(values, lambda v: int(axis.share(v[0]) * COLUMNS)))
    return [
        (statistics.fmean(v[0] for v in column), statistics.fmean(v[1] for v in column))
        for column in columns
    ]


def _figure(
    chart: Chart, lines: list[tuple[str, list[Values]]], labels: list[str], axis: _Axis, marks: Html
) -> Html:
    highest = max(value for _, parts in lines for part in parts for _, value in part)
    levels = _levels(max(highest, chart.top or 0))
    parts = []
    for level in levels:
        y = round(_HEIGHT * (1 - level / levels[-1]))
        parts += [
            element("line", x1=0, x2="100%", y1=y, y2=y, class_="grid"),
            element("text", _short(level), x=-8, y=y + 4, text_anchor="end"),
        ]
    for number, (moment, text) in enumerate(_ticks(axis)):
        x, kind = axis.x(moment), "minor" if number % 2 else None
        parts += [
            element("line", x1=x, x2=x, y1=0, y2=_HEIGHT + 4, class_="grid"),
            element("text", text, x=x, y=_HEIGHT + 18, text_anchor="middle", class_=kind),
        ]
    paths = (_path(name, values, labels.index(name), axis, levels[-1]) for name, values in lines)
    # Only the lines stretch with the page, so that the text keeps its size.
    parts.append(element("svg", *paths, viewBox="0 0 1000 1000", preserveAspectRatio="none"))
    return element(
        "figure",
        element("figcaption", chart.title, " ", element("span", chart.unit)),
        element("svg", *parts, marks, height=_HEIGHT, class_="plot", aria_label=chart.title),
    )


def _path(label: str, stretches: list[Values], number: int, axis: _Axis, top: float) -> Html:
    def trace(values: Values) -> str:
        places = (f"{1000 * axis.share(t):.1f} {1000 * (1 - v / top):.0f}" for t, v in values)
        return f"M{' '.join(places)}h0"

    paths = {
        "line": "".join(trace(values) for values in stretches if len(values) > 1),
        "line dots": "".join(trace(values) for values in stretches if len(values) == 1),
    }
    return joined(
        element("path", element("title", label), d=d, class_=kind, **_pen(number))
        for kind, d in paths.items()
        if d
    )


def _pen(number: int) -> dict[str, str | None]:
    turn, colour = divmod(number, len(_COLOURS))
    return {"stroke": _COLOURS[colour], "stroke_dasharray": (None, "5 4", "1 4")[turn % 3]}


def _legend(labels: list[str]) -> Html:
    samples = (element("path", d="M1 4H19", class_="line", **_pen(n)) for n in range(len(labels)))
    entries = (element("li", element("svg", s), n) for s, n in zip(samples, labels, strict=True))
    return element("ul", *entries, class_="legend")


def _levels(highest: float) -> list[float]:
    """Round values from 0 to at least `highest`."""
    highest = highest if highest > 1e-9 else 1
    unit = 10.0 ** math.floor(math.log10(highest / 4))
    step = next(unit * m for m in (1, 2, 2.5, 5, 10) if highest / (unit * m) <= 4.001)
    return [step * n for n in range(math.ceil(highest / step - 0.001) + 1)]


def _short(value: float) -> str:
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= 10 * size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def _ticks(axis: _Axis) -> list[tuple[float, str]]:
    """Round local times, each with its label."""
    least = (axis.end - axis.start) / MAX_TICKS
    step = next((s for s in (*_CLOCK_STEPS, _DAY // 2) if s >= least), None)
    ticks = _clock_ticks(axis, step) if step else _date_ticks(axis, least / _DAY)
    return [(moment, text) for moment, text in ticks if axis.start <= moment <= axis.end]


def _clock_ticks(axis: _Axis, step: int) -> Iterator[tuple[float, str]]:
    probe = min(step, 900)  # every zone is a multiple of 15 minutes from UTC
    for moment in range(int(axis.start) // probe * probe, int(axis.end) + 1, probe):
        local = time.localtime(moment)
        if (seconds := (moment + local.tm_gmtoff) % _DAY) % step == 0:
            form = "%H:%M:%S" if step < 60 else "%H:%M" if seconds else "%b %d"
            yield moment, time.strftime(form, local)


def _date_ticks(axis: _Axis, least_days: float) -> Iterator[tuple[float, str]]:
    first, last = (date(*time.localtime(moment)[:3]).toordinal() for moment in axis)
    days = next((n for n in (1, 2, 4, 7, 14) if n >= least_days), None)
    least_months = least_days / 30.5
    months = next((n for n in (1, 2, 3, 6) if n >= least_months), 12 * math.ceil(least_months / 12))
    for ordinal in range(first, last + 1):
        day = datetime.fromordinal(ordinal)
        if days and (ordinal - 1) % days == 0:  # day 1 was a Monday
            yield day.timestamp(), f"{day:%b %d}"
        elif not days and day.day == 1 and (12 * day.year + day.month - 1) % months == 0:
            yield day.timestamp(), f"{day:%b %Y}"


def _zones(axis: _Axis) -> str:
    return " then ".join(dict.fromkeys(time.strftime("%Z", time.localtime(t)) for t in axis))


def _grouped(marks: list[Mark], axis: _Axis) -> list[list[Mark]]:
    """Marks that would hide each other, the gravest of each group first."""
    groups: list[list[Mark]] = []
    for mark in marks:
        if not groups or axis.share(mark.time) - axis.share(groups[-1][0].time) > _MARK_SPACING:
            groups.append([])
        groups[-1].append(mark)
    return [sorted(group, key=lambda mark: -_SEVERITY.index(mark.level)) for group in groups]


def _marks(groups: list[list[Mark]], axis: _Axis, numbered: bool) -> Html:
    def draw(number: int, group: list[Mark]) -> Html:
        x = axis.x(group[0].time)
        return element(
            "g",
            element("title", f"{_when(group[0], axis)} {_summary(group)}"),
            element("line", x1=x, x2=x, y1=0, y2=_HEIGHT),
            element("circle", cx=x, cy=-7, r=7.5 if numbered else 4),
            element("text", str(number), x=x, y=-3.5, text_anchor="middle") if numbered else None,
            class_=f"mark {group[0].level}",
        )

    return joined(draw(number, group) for number, group in enumerate(groups, 1))


def _mark_list(groups: list[list[Mark]], axis: _Axis) -> Html:
    cells = []
    for number, group in enumerate(groups, 1):
        cells += [
            element("b", str(number), class_=group[0].level),
            element("time", _when(group[0], axis)),
            element("span", _summary(group)),
        ]
    return element("div", *cells, class_="marks")


def _when(mark: Mark, axis: _Axis) -> str:
    form = "%H:%M:%S" if axis.end - axis.start < _DAY / 2 else "%b %d %H:%M"
    return time.strftime(form, time.localtime(mark.time))


def _summary(group: list[Mark]) -> str:
    shown = " · ".join(mark.text for mark in group[:3])
    return shown + (f" · and {len(group) - 3} more" if len(group) > 3 else "")
