"""Gathers what `gpumon report` shows."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gpumon.accounting.amounts import is_booked
from gpumon.accounting.budgets import Balances
from gpumon.accounting.prices import Prices
from gpumon.accounting.projects import NO_PROJECTS, Projects
from gpumon.model.calendar import Every
from gpumon.model.catalogue import GPU_TAGS
from gpumon.model.events import FAULT_KINDS, RUN_KINDS, EventKind
from gpumon.model.periods import Period
from gpumon.model.points import Point
from gpumon.queries import agents, deduplication, events, usage
from gpumon.queries.attempts import answer_in_slices
from gpumon.queries.causes.reading import CauseReading
from gpumon.queries.causes.summary import NOT_READ, Causes
from gpumon.queries.causes.table import cause_table
from gpumon.queries.coverage import (
    Coverage,
    coverage_by_host,
    gpus_by_host,
    overall_coverage,
    silence_note,
    silent_gpus,
)
from gpumon.queries.deduplication import POINTS_MISSING, ROLLUPS_USED
from gpumon.queries.events import FaultRecord, RunRecord
from gpumon.queries.every import PeriodUsage, period_tables, periods_of, with_sums_of
from gpumon.queries.health import BoardRank, rank_boards
from gpumon.queries.job_holders import read_job_holders
from gpumon.queries.no_data import NothingRecorded, why_empty
from gpumon.queries.question import Question
from gpumon.queries.report_charts import ChartData, chart_data
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import Selection
from gpumon.queries.slices import SLICE, has_moved
from gpumon.queries.totals import (
    HAS_FAILED,
    Holders,
    read_boards,
    read_holders,
    read_holders_of_boards,
)
from gpumon.queries.usage import UsageTable
from gpumon.storage.reader import Reader

MAX_EVENTS = 50_000
# The end of an outage tells a new one from a repeated report.
_END_KINDS = (EventKind.GPU_RECOVERED, EventKind.DRIVER_UP)
_REPORTED_KINDS = (*FAULT_KINDS, *_END_KINDS, *RUN_KINDS, EventKind.HEALTH_CHANGED)
_PERIOD_MOVED = "The period was moved to whole minutes or hours, where it is rolled up."
_CUTS_MOVED = "Where only hourly sums are left, a day begins with a stored hour, not at midnight."
_TOO_MANY_EVENTS = f"Only the newest {MAX_EVENTS:,} events were read."
_NO_RECORD = (
    "Some time has no job record, as with an earlier release or --no_owners. There, a program or a"
    " run has no ID and no tags of its own, so gpumon jobs can give it more hours."
)
_MISSING_HOLDERS = (
    "For some held time, no holder's points are stored, so it counts as unattributed. InfluxDB"
    " refuses them past its limit max-values-per-tag, as the daemon's log then says, and a"
    " Prometheus misses holders that left while it did not scrape."
)


class Report(NamedTuple):
    series: str
    period: Period
    prices: Prices
    usage: UsageTable
    coverage: Coverage
    hosts: dict[str, Coverage]
    faults: list[FaultRecord]
    health_changes: list[Point]
    boards: list[BoardRank]
    runs: list[RunRecord]
    double_counted_hosts: list[str]
    notes: list[str]
    charts: ChartData | None
    causes: Causes
    selection: Selection = Selection()
    knows_faults: bool = True  # False if the store keeps no events
    lacks_points: bool = False  # the store has dropped ledger points, so no cost is given
    every: Every | None = None
    periods: Sequence[PeriodUsage] = ()  # those hours, days, weeks or months that have data
    budgets: Balances | None = None  # see `read_balances`, whose result a caller may add
    is_about_causes: bool = False  # it is grouped or filtered by cause

    @property
    def tables(self) -> Sequence[PeriodUsage]:
        """The tables whose rows are shown: one for each period of `every`, or the whole one."""
        return self.periods if self.every else [PeriodUsage(self.period, self.usage)]


def build_report(
    reader: Reader,
    asked: Period,
    by: str,
    prices: Prices,
    with_charts: bool = False,
    selection: Selection | None = None,
    *,
    every: Every | None = None,
    projects: Projects = NO_PROJECTS,
    with_causes: bool = True,
) -> Report:
    """Without `with_causes`, the causes are read only if the rows need them. That is faster."""
    prices, selection = prices.within(asked), selection or Selection()
    periods = periods_of(asked, every)

    def answer(question: Question, plan: RollupPlan) -> Report:
        needs_causes = with_causes or question.is_about_causes
        report = _report(question, plan, prices, with_charts, needs_causes, periods)
        if plan.period != asked:
            report.notes.insert(0, _PERIOD_MOVED)
        if any(map(has_moved, plan.slices[1:])):
            report.notes.insert(0, _CUTS_MOVED)
        return report

    cuts = [*prices.change_times(asked), *(period.start_ns for period in periods)]
    report = answer_in_slices(reader, asked, by, selection, projects, cuts, answer)
    return report._replace(selection=selection, knows_faults=reader.keeps_events, every=every)


def _report(
    question: Question,
    plan: RollupPlan,
    prices: Prices,
    with_charts: bool,
    with_causes: bool,
    periods: Sequence[Period],
) -> Report:
    readers, grouping, filters_owners = question.readers, question.grouping, question.filters_owners
    reader, period = readers.boards, plan.period
    doubtful_seconds = deduplication.replace_thinned_hours(plan, readers.hosts)
    causes = CauseReading(question, plan) if with_causes else None
    board_tags = () if grouping.is_by_owner else grouping.tags
    seen_boards, sliced_boards = read_boards(
        plan, reader, board_tags, question.has_whole_gpu_rows, causes.board_fields if causes else ()
    )
    booked = [board for board in seen_boards if is_booked(board.fields.get("seconds"))]
    silent = gpus_by_host(silent_gpus(readers, booked, period))
    holders = _read_holders(question, plan, seen_boards, sliced_boards, prices, causes)
    found_events = reader.events(period, MAX_EVENTS, _REPORTED_KINDS)
    notes = [_TOO_MANY_EVENTS] if len(found_events) == MAX_EVENTS else []
    if filters_owners:
        uuids = {key[holders.tags.index("uuid")] for key in holders.amounts}
        seen_boards = [board for board in seen_boards if board.tag("uuid") in uuids]
        sliced_boards = []
        found_events = [each for each in found_events if each.tag("uuid") in uuids]
    if filters_owners or not reader.filters.keys().isdisjoint(GPU_TAGS):
        found_events += _host_events(question, period, seen_boards)
        found_events.sort(key=lambda event: event.time_ns)
    boards = [board for board in seen_boards if is_booked(board.fields.get("seconds"))]
    if not boards and not found_events:
        raise NothingRecorded(why_empty(question.as_filters(), period))
    lacks_points = deduplication.lacks_too_much(doubtful_seconds, boards)
    charged = prices.without_costs() if lacks_points else prices
    sliced_boards = [board for board in sliced_boards if is_booked(board.fields.get("seconds"))]
    table_of = partial(usage.usage_table, grouping, prices=charged, filters_owners=filters_owners)
    divided = causes.divided(holders, sliced_boards) if causes else holders
    if question.is_about_causes:
        holders = divided
        table_of = partial(cause_table, grouping, prices=charged, wanted=question.causes)
    tables = period_tables(periods, holders, sliced_boards, table_of)
    table = with_sums_of(table_of(holders, sliced_boards), tables)
    # No one knows whether the chosen owners held a GPU of a silent host.
    hosts = coverage_by_host(boards, silent if boards and not filters_owners else {}, period)
    host_count = len({board.tag("host") for board in boards})
    if silent:
        notes.insert(0, silence_note(silent))
    notes[:0] = [
        *_ledger_notes(boards, table, charged),
        *sorted(question.derived.notes),
        *filter(None, [reader.remark]),
    ]
    if holders.has_time_without_record:
        notes.append(_NO_RECORD)
    if doubtful_seconds:
        notes.insert(0, POINTS_MISSING if lacks_points else ROLLUPS_USED)
    return Report(
        reader.series,
        period,
        prices,
        table,
        overall_coverage(hosts),
        hosts,
        events.faults(found_events),
        events.health_changes(found_events),
        rank_boards(reader, period, seen_boards, found_events),
        events.runs(found_events),
        _double_counted_hosts(plan, reader, len(boards)),
        notes,
        chart_data(plan, reader, seen_boards if filters_owners else None, len(boards), host_count)
        if with_charts
        else None,
        causes.summary(divided, sliced_boards, charged, periods) if causes else NOT_READ,
        lacks_points=lacks_points,
        periods=tables,
        is_about_causes=question.is_about_causes,
    )


def _read_holders(
    question: Question,
    plan: RollupPlan,
    boards: Sequence[Point],
    sliced_boards: Sequence[Point],
    prices: Prices,
    causes: CauseReading | None,
) -> Holders:
    tags = [*usage.holder_tags(question.grouping, boards, prices, question.filters_owners), SLICE]
    tags += [HAS_FAILED] if causes and causes.reads_holders else []
    sources, readers = question.derived.source_tags(tags), question.readers

    def read_ledger() -> Holders:
        if question.has_whole_gpu_rows:
            return Holders(tags, read_holders_of_boards(plan, readers.holders, tags, sliced_boards))
        return Holders(sources, read_holders(plan, readers, sources))

    if not causes:
        is_of_jobs = question.needs_record
        found = read_job_holders(plan, question, sources, boards) if is_of_jobs else read_ledger()
    elif question.needs_record:
        causes.read_record(boards)
        failed = causes.record.failed_parts if causes.reads_holders else {}
        found = read_job_holders(plan, question, sources, boards, failed, causes.record.parts)
    else:
        begun = readers.holders.begin(read_ledger)  # a server works while the record is decoded
        causes.read_record(boards)
        found = causes.with_failures_apart(begun())
    return question.derived.regroup(found, tags)


def _host_events(question: Question, period: Period, boards: Sequence[Point]) -> Iterator[Point]:
    """Yields the events of these boards' hosts that a filter on GPUs would leave out.

    Such events have no GPU tag: a driver's outage, or a run that used one of the boards.
    """
    places = {(board.tag("host"), board.tag("gpu")) for board in boards}
    hosts = question.readers.hosts.where({"host": [host or "" for host, _ in places]})
    for event in hosts.events(period, MAX_EVENTS, _REPORTED_KINDS):
        if event.tag("kind") in RUN_KINDS:
            used = ((event.tag("host"), gpu) for gpu in event.fields.get("job_gpus", "").split(","))
            if not (question.filters_owners or places.isdisjoint(used)):
                yield event
        elif not event.tag("gpu"):
            yield event


def _double_counted_hosts(plan: RollupPlan, reader: Reader, gpu_count: int) -> list[str]:
    gaps = plan.possible_overlaps()
    found = (agents.double_counted_hosts(gap.view(reader), gap.period, gpu_count) for gap in gaps)
    return sorted({host for hosts in found for host in hosts})


def _ledger_notes(boards: Sequence[Point], table: UsageTable, prices: Prices) -> Iterator[str]:
    if not boards:
        yield "There are no GPU-hours, because gpumon record did not book any GPU's time."
    if count := sum("joules" not in board.fields for board in boards):
        yield f"No energy is counted for {count} of the GPUs: they report no power."
    if count := sum(bool(board.fields.get("estimated")) for board in boards):
        yield f"On {count} of the GPUs, some energy was integrated from power readings."
    if table.unattributed and any(is_booked(board.fields.get("unattributed")) for board in boards):
        yield (
            "In unattributed time, a GPU was in use with no process listed (see gpumon top), or"
            " processes could not be listed (see gpumon doctor)."
        )
    if table.has_missing_holders:
        yield _MISSING_HOLDERS
    if prices.are_set and table.total.cost is None:
        yield prices.why_unknown(board.tag("model") for board in boards)
