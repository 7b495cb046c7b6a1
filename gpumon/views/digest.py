"""The digest: a report in a few lines of plain text, which reads well in mail and in chat."""

import heapq
from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

from gpumon.accounting.budgets import WARNING_PERCENT, Balance, Outlook
from gpumon.alerts.messages import Message
from gpumon.model.calendar import day_start_ns
from gpumon.model.formats import capitalized, counted, share
from gpumon.model.periods import DAY, Period, url_time
from gpumon.model.points import printable
from gpumon.queries.deduplication import POINTS_MISSING
from gpumon.queries.digest import Digest, Totals
from gpumon.queries.report import Report
from gpumon.views import budget_text, report_text
from gpumon.views.period_text import period_text
from gpumon.views.report_text import invoice_amount
from gpumon.views.usage_cells import row_names

MAX_ROWS, MAX_WASTES, MAX_BUDGETS, MAX_BOARDS = 5, 3, 5, 3
MAX_NAME_LENGTH, MAX_REASON_LENGTH = 60, 160
NEAR_END_NS = 30 * DAY  # a budget is near its end if it runs out within this time
_UNKNOWN_COST = "The cost is not known. The whole report says why."


def digest_message(digest: Digest, pages_url: str | None) -> Message:
    report, named = digest.report, digest.named
    parts = (
        [f"{capitalized(period_text(report.period))}: {report_text.scope_text(report)}."],
        [*_use(digest), *_cautions(report)],
        _listed(_largest_title(report), list(_largest(report))),
        _listed("Largest wastes", list(_wastes(report))),
        list(_budgets(report)),
        _listed("Boards that need attention", _first(list(_boards(report)), MAX_BOARDS))
        or ["No board had a fault."] * report.knows_faults,
    )
    text = "\n\n".join("\n".join(lines) for lines in parts if lines)
    topic = f"GPU use {'on' if named.unit == 'day' else 'in'} {named}" if named else "GPU use"
    if link := pages_url and f"{pages_url}usage?{urlencode(_link_parameters(digest))}":
        text += f"\n\nThe whole report: {link}"
    return Message(topic, "", topic, text, "info", stands_alone=True)


def _link_parameters(digest: Digest) -> list[tuple[str, str]]:
    report, (start_ns, end_ns) = digest.report, digest.report.period
    tags, job, gpus = report.selection
    is_whole = digest.named and end_ns > digest.named.period.end_ns - DAY // 24
    period = [("since", url_time(start_ns)), ("until", url_time(end_ns))]
    return [
        *([("period", digest.named.code)] if digest.named and is_whole else period),
        *([("by", by)] if (by := report.usage.grouping.by) != "user" else []),
        *(("where", f"{tag}={value}") for tag, values in tags.items() for value in values),
        *([("job", job)] if job else []),
        *([("gpus", ",".join(sorted(gpus)))] if gpus else []),
    ]


def _use(digest: Digest) -> Iterator[str]:
    now, before, prices = digest.now, digest.before, digest.report.prices
    earlier = _earlier_name(digest)
    line = f"Jobs held {_hours(now.gpu_hours)}"
    if digest.report.usage.unheld and now.recorded_gpu_hours:
        line += (
            f", which is {_percent(now.gpu_hours / now.recorded_gpu_hours)} of the recorded time"
        )
    is_comparable = now.is_comparable_with(before)
    if is_comparable:
        change = _change(now.gpu_hours, before.gpu_hours, now, before)
        yield f"{line}. That is {change} {earlier} ({_hours(before.gpu_hours)})."
    else:
        yield f"{line}."
    if prices.are_set and now.cost is not None:
        line = f"The cost to invoice is {invoice_amount(digest.report)}."
        if is_comparable and before.cost is not None:
            change = _change(now.cost, before.cost, now, before)
            line += f" That is {change} {earlier} ({prices.money(before.cost)})."
        yield line
    elif prices.are_set and not now.lacks_points:
        yield prices.why_unknown([]) if prices.problem else _UNKNOWN_COST
    if not before.recorded_gpu_hours:
        yield f"Nothing was recorded {earlier}, so there is no comparison."
    elif not (is_comparable or now.lacks_points or before.lacks_points):
        yield (
            f"There is no comparison, because {_hours(before.recorded_gpu_hours)} were recorded"
            f" {earlier}, and {_hours(now.recorded_gpu_hours)} this time."
        )


def _earlier_name(digest: Digest) -> str:
    if not digest.named:
        return "in the same length of time before"
    if digest.before.period.end_ns < digest.named.period.start_ns:
        return f"in the same part of the {digest.named.unit} before"
    return f"{'on' if digest.named.unit == 'day' else 'in'} the {digest.named.unit} before"


def _change(value: float, earlier: float, now: Totals, before: Totals) -> str:
    """Returns a text such as "12% more than". Months differ in length, so they compare by day."""
    if not earlier:
        return "more than" if value else "the same as"
    lengths = now.period.seconds / before.period.seconds
    per_day = " a day" if abs(lengths - 1) > 0.01 else ""
    if abs(change := value / earlier / (lengths if per_day else 1) - 1) < 0.005:
        return f"about as much{per_day} as"
    return f"{abs(change):,.0%} {'more' if change > 0 else 'less'}{per_day} than"


def _cautions(report: Report) -> Iterator[str]:
    if report.coverage.percent < budget_text.LOW_COVERAGE_PERCENT:
        yield report_text.coverage_text(report)
    if report.lacks_points:
        yield POINTS_MISSING
    if warning := report_text.double_count_warning(report):
        yield warning


def _largest_title(report: Report) -> str:
    by = report.usage.grouping.by
    is_plain = by in ("user", "project", "group", "account", "job")
    return f"Largest {by}s" if is_plain else f"Most use, by {report_text.grouping_text(report)}"


def _largest(report: Report) -> Iterator[str]:
    held, total = report.usage.held, report.usage.all_held.gpu_hours
    for key in heapq.nlargest(MAX_ROWS, held, key=lambda key: held[key].gpu_hours):
        if hours := held[key].gpu_hours:
            name = _short(", ".join(row_names(report, key)), MAX_NAME_LENGTH)
            cost = "" if held[key].cost is None else f", {report.prices.money(held[key].cost)}"
            yield f"{name}: {_hours(hours)} ({_percent(hours / total)}){cost}"


def _wastes(report: Report) -> Iterator[str]:
    for cause in report.causes.largest_wastes(MAX_WASTES):
        waste = report.causes.totals[cause]
        cost = "" if waste.cost is None else f", {report.prices.money(waste.cost)}"
        line = f"{cause.heading}: {_hours(waste.gpu_hours)}{cost}."
        for job in report.causes.worst_jobs[cause][:1]:
            owner = f" of {job.user}" if job.user else ""
            name = _short(f"{job.id}{owner}", MAX_NAME_LENGTH)
            line += f" The worst job was {name}, with {_hours(job.gpu_hours)}."
        yield line


def _budgets(report: Report) -> Iterator[str]:
    if not (balances := report.budgets):
        return
    if balances.problem:
        yield f"The budgets cannot be checked. {balances.problem}"
        return
    near = [each for each in balances.rows if _is_near_its_end(each, report.period)]
    lines = [
        f"{budget_text.headline(each)}. {budget_text.use_sentence(each, balances.prices)}"
        for each in near
    ]
    title = budget_text.budgets_title(balances, "Budgets near their end, as they stood")
    yield from _listed(title, _first(lines, MAX_BUDGETS))
    doubtful = [each for each in balances.rows if any(budget_text.cautions(each, balances))]
    if balances.rows and not (near or doubtful):
        yield "No budget is near its end."
    if doubtful:
        caution = next(budget_text.cautions(doubtful[0], balances))
        others = f" and {counted(len(doubtful) - 1, 'other')}" if len(doubtful) > 1 else ""
        name = budget_text.budget_name(doubtful[0].budget)
        yield f"The figures may be wrong for the budget of {name}{others}. {caution}"


def _is_near_its_end(balance: Balance, period: Period) -> bool:
    if balance.runs_out_on:
        is_soon = day_start_ns(balance.runs_out_on) < period.end_ns + NEAR_END_NS
        return is_soon or balance.has_reached(WARNING_PERCENT)
    return balance.has_reached(WARNING_PERCENT) and balance.outlook is not Outlook.ENDED


def _boards(report: Report) -> Iterator[str]:
    for board in report.boards:
        problems = _short(report_text.board_problems(board), MAX_REASON_LENGTH)
        yield f"{printable(report_text.board_place(board))}: {problems}"


def _listed(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title}:", *(f"- {line}" for line in lines)] if lines else []


def _first(lines: Sequence[str], count: int) -> Sequence[str]:
    more = len(lines) - count
    return [*lines[:count], f"and {more:,} more"] if more > 1 else lines


def _hours(hours: float) -> str:
    return f"{hours:,.{0 if hours >= 10 or not hours else 1 if hours >= 1 else 3}f} GPU-hours"


def _percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.01 else share(100 * fraction)


def _short(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 3]}..."
