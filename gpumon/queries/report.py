"""Gathers what `gpumon report` shows."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpumon.accounting.prices import UNKNOWN_COST, Prices
from gpumon.model.catalogue import GPU, GPU_TAGS, OWNER_TAGS, PROCESS
from gpumon.model.errors import Failure
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.periods import Period
from gpumon.model.points import Point, printable
from gpumon.queries import agents, events, usage
from gpumon.queries.events import FaultRecord, RunRecord
from gpumon.queries.health import BoardRank, rank_boards
from gpumon.queries.usage import UsageTable
from gpumon.storage.reader import Reader, Reduce

MAX_EVENTS = 50_000
CHART_BUCKETS = 250
MAX_LINES = 16
CHARTED = ("utilization_percent", "memory_used_bytes", "power_watts", "temperature_celsius")


class NothingRecorded(Failure):
    pass


class Coverage(NamedTuple):
    gpus: int
    percent: float  # of the period, as a mean over the GPUs


class ChartData(NamedTuple):
    extent: Period
    step_ns: int
    means: list[Point]  # of CHARTED: by GPU, or by host if they are many, or of all together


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


def build_report(
    reader: Reader, asked: Period, by: str, prices: Prices, with_charts: bool = False
) -> Report:
    with reader.snapshot() as snapshot:  # or the holders' sums could be newer than the boards'
        return _report(snapshot, asked, by, prices, with_charts)


def _report(reader: Reader, asked: Period, by: str, prices: Prices, with_charts: bool) -> Report:
    period = _snapped(reader, asked)
    on_boards, on_holders = (
        (usage.READINGS, {}) if by in usage.BY_HARDWARE else ({}, usage.READINGS)
    )
    boards = reader.reduce(GPU, usage.BOARD_SUMS | on_boards, period, ["host", *GPU_TAGS])
    boards = [board for board in boards if "seconds" in board.fields]
    happened = reader.events(period, MAX_EVENTS)
    if not boards and not happened:
        raise NothingRecorded(why_empty(reader, period))
    owner_tags = ["host", *GPU_TAGS, *OWNER_TAGS]
    holders = reader.reduce(PROCESS, usage.HOLDER_SUMS | on_holders, period, owner_tags)
    by_host = defaultdict(list)
    for board in boards:
        by_host[board.tag("host") or ""].append(board)
    coverage = _coverage(boards, period)
    notes = _ledger_notes(boards)
    table = usage.usage_table(by, holders, boards, prices)
    if prices.are_set and table.total.cost is None:
        notes.append(UNKNOWN_COST)
    if period != asked:
        notes.append("The period was moved to whole minutes or hours, where it is rolled up.")
    if len(happened) == MAX_EVENTS:
        notes.append(f"Only the newest {MAX_EVENTS:,} events were read.")
    return Report(
        reader.series,
        period,
        prices,
        table,
        coverage,
        {host: _coverage(group, period) for host, group in by_host.items()},
        events.faults(happened),
        events.health_changes(happened),
        rank_boards(reader, period, happened),
        events.runs(happened),
        agents.double_counted_hosts(reader, period, len(boards)),
        notes,
        _chart_data(reader, period, len(boards), len(by_host)) if with_charts else None,
    )


def why_empty(reader: Reader, period: Period) -> str:
    if reader.extent(period):
        return (
            f"There are readings from {period}, but no ledger: gpumon record alone writes it,"
            " from its second full sample on."
        )
    names = reader.series_names()
    if reader.series in names:
        if "host" in reader.filters:
            hosts = ", ".join(map(repr, sorted(reader.filters["host"])))
            return (
                f"Nothing was recorded on the host {hosts} from {period} in {reader.place}."
                " Check --hostname, or try an earlier --since."
            )
        return f"Nothing was recorded from {period} in {reader.place}. Try an earlier --since."
    if not names:
        return f"Nothing has been recorded in {reader.place}. Start gpumon record, or try --demo."
    return (
        f"There is no series {reader.series} in {reader.place}. It has"
        f" {printable(', '.join(names[:10]))}: use --series_name, or --demo for one that ends so."
    )


def _snapped(reader: Reader, period: Period) -> Period:
    """Both ends move back to the start of their bucket, so that adjoining periods add up."""
    start_ns, end_ns = (t - t % (reader.bucket_ns(t) or 1) for t in period)
    return Period(start_ns, max(end_ns, start_ns + reader.bucket_ns(start_ns)))


def _coverage(boards: Sequence[Point], period: Period) -> Coverage:
    seconds: defaultdict[GpuId, float] = defaultdict(float)
    for board in boards:
        seconds[gpu_id(board.tags)] += board.fields["seconds"]
    shares = [min(1.0, recorded / period.seconds) for recorded in seconds.values()]
    return Coverage(len(shares), 100 * sum(shares) / len(shares) if shares else 0.0)


def _ledger_notes(boards: Sequence[Point]) -> list[str]:
    notes = []
    if not boards:
        notes.append("There are no GPU-hours, because gpumon record did not book any GPU's time.")
    if count := sum("joules" not in board.fields for board in boards):
        notes.append(f"No energy is counted for {count} of the GPUs: they report no power.")
    if count := sum(bool(board.fields.get("estimated")) for board in boards):
        notes.append(f"On {count} of the GPUs, some energy was integrated from power readings.")
    if any(board.fields.get("unattributed") for board in boards):
        notes.append("In unattributed time, processes could not be listed: see gpumon doctor.")
    return notes


def _chart_data(reader: Reader, period: Period, gpus: int, hosts: int) -> ChartData | None:
    if not (extent := reader.extent(period)):
        return None
    newest = agents.newest_agents(reader, period)
    interval = max((a.fields.get("polling_interval_seconds", 1) for a in newest), default=1)
    step_ns = agents.step_for(reader, extent, CHART_BUCKETS, interval)
    by = ["host", "gpu"] if gpus <= MAX_LINES else ["host"] if hosts <= MAX_LINES else []
    wanted = {name: Reduce("mean", name) for name in CHARTED}
    return ChartData(extent, step_ns, reader.reduce(GPU, wanted, extent, by, step_ns))
