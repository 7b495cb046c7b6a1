"""The stacked chart of a report's causes, with its table and its worst jobs."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpumon.model.causes import Cause
from gpumon.model.formats import amount, share
from gpumon.queries.report import Report
from gpumon.queries.totals import Key
from gpumon.queries.usage import HELD
from gpumon.views import cause_text
from gpumon.views.html.links import job_address
from gpumon.views.period_text import period_label
from gpumon.views.usage_cells import row_names

MAX_BARS = 40
Hours = Mapping[Cause, float]


class Segment(NamedTuple):
    cause: Cause
    start: float  # these two are in percent of the longest bar
    length: float
    text: str


class Bar(NamedTuple):
    label: str
    hours: str
    segments: list[Segment]


def cause_values(report: Report) -> dict[str, Any] | None:
    """Returns the values for causes.html, or None if there is no time to show."""
    if not report.usage.total.gpu_hours:
        return None
    groups = _hours_by_row(report) or _hours_by_period(report)
    longest = max(sum(hours.values()) for _, hours in groups)
    return {
        "bars": [
            Bar(label, amount(sum(hours.values()), longest), list(_segments(hours, longest)))
            for label, hours in groups
        ],
        "header": cause_text.cause_header(report),
        "rows": list(cause_text.cause_rows(report)),
        "notes": report.causes.notes,
        "worst": list(cause_text.worst_jobs(report)),
        "address": lambda job: job_address(job.reference),
        "command": lambda job: cause_text.job_command(report, job),
        "waste": lambda job: cause_text.waste_text(report, job),
    }


def _hours_by_row(report: Report) -> list[tuple[str, Hours]]:
    """Returns nothing unless the rows are divided by cause. Of too many, the small are merged."""
    grouping = report.usage.grouping
    if (index := grouping.cause_index) is None or len(grouping.parts) == 1:
        return []
    most = MAX_BARS // max(1, len(report.tables)) - 1
    place = [columns[0] for columns in grouping.parts.values()].index(grouping.columns[index])
    bars: list[tuple[str, Hours]] = []
    for period, table in report.tables if most > 0 else ():
        rows = defaultdict[Key | None, dict[Cause, float]](dict)
        first_keys: dict[Key | None, Key] = {}
        for kind, key, usage in table.rows:
            has_name = kind == HELD or not grouping.is_by_owner
            name = (*key[:index], *key[index + 1 :]) if has_name else None
            first_keys.setdefault(name, key)
            cause = Cause(key[index])
            rows[name][cause] = rows[name].get(cause, 0) + usage.gpu_hours
        shown = set(heapq.nlargest(most, rows, key=lambda name: sum(rows[name].values())))
        when = [period_label(period, report.every)] if report.every else []
        small = Counter[Cause]()
        for name in sorted(rows, key=lambda name: name is None):
            if name in shown or len(rows) == most + 1:
                texts = row_names(report, first_keys[name])
                texts = ["(no holder)"] if name is None else texts[:place] + texts[place + 1 :]
                bars.append((" · ".join([*when, *texts]), rows[name]))
            else:
                small.update(rows[name])
        if small:
            bars.append((" · ".join([*when, f"({len(rows) - most:,} more)"]), small))
    return bars


def _hours_by_period(report: Report) -> list[tuple[str, Hours]]:
    """Returns a bar for each period of --every, or one for all. Too many periods share bars."""
    if not (report.every and (periods := report.causes.periods)):
        return [("All", {cause: each.gpu_hours for cause, each in report.causes.totals.items()})]
    count, bars = math.ceil(len(periods) / MAX_BARS), list[tuple[str, Hours]]()
    for first in range(0, len(periods), count):
        own = periods[first : first + count]
        label = " to ".join(dict.fromkeys(period_label(own[n][0], report.every) for n in (0, -1)))
        bars.append((label, {c: sum(totals[c].gpu_hours for _, totals in own) for c in Cause}))
    return bars


def _segments(hours: Hours, longest: float) -> Iterator[Segment]:
    start, total = 0.0, sum(hours.values())
    for cause in Cause:
        if own := hours.get(cause):
            text = f"{cause.heading}: {amount(own)} GPU-hours, {share(100 * own / total)}"
            yield Segment(cause, round(start, 3), round(100 * own / longest, 3), text)
            start += 100 * own / longest
