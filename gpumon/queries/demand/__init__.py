"""Gathers what `gpumon report --demand` shows. See docs/demand.md."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU
from gpumon.model.errors import UsageError
from gpumon.model.periods import HOUR, HOUR_SECONDS, MINUTE, SECOND, Period, local_datetime
from gpumon.model.points import Point
from gpumon.queries.attempts import read_until_current
from gpumon.queries.deduplication import replace_thinned_hours
from gpumon.queries.demand import jobs as job_facts
from gpumon.queries.demand.conclusion import Conclusion, Shortage, conclude, shortage_of
from gpumon.queries.demand.hours import (
    Hour,
    Pool,
    complete_earlier_data,
    hours_by_pool,
    read_boards,
    read_sums,
)
from gpumon.queries.demand.jobs import RUN, SLURM, Memory, PoolJobs, Waits
from gpumon.queries.demand.silence import silent_seconds
from gpumon.queries.no_data import NothingRecorded, why_empty
from gpumon.queries.projects import PROJECT
from gpumon.queries.rollups import BOOKED, RollupPlan
from gpumon.queries.selection import FilteredReaders, Selection, filtered_readers
from gpumon.storage.reader import Reader, Reduce

DEFAULT_SINCE = "28d"  # each weekday comes equally often
SIZE_WINDOW_NS = 10 * MINUTE


class HourCounts(NamedTuple):
    known: int = 0
    none_free: int = 0
    short: int = 0  # these include the hours with none free


class ModelDemand(NamedTuple):
    pool: Pool
    gpus: int
    hours: HourCounts
    week: Mapping[tuple[int, int], HourCounts]  # by local weekday, where Monday is 0, and hour
    shortage: Shortage | None  # None if no hour was short
    waits: Mapping[str, Waits]  # by RUN and SLURM
    run_waiting_gpu_hours: float  # also of the runs that gave up
    memory: Memory | None
    earlier_hours: int  # the known hours that a release before 0.3 has stored
    conclusion: Conclusion


class Demand(NamedTuple):
    series: str
    period: Period  # of whole hours
    selection: Selection
    models: list[ModelDemand]
    keeps_jobs: bool = True  # False for scraped metrics
    shows_jobs: bool = True  # False if owners are hidden


def read_demand(reader: Reader, asked: Period, selection: Selection | None = None) -> Demand:
    selection, now_ns = selection or Selection(), time.time_ns()
    start_ns, end_ns = -(-asked.start_ns // HOUR) * HOUR, min(asked.end_ns, now_ns) // HOUR * HOUR
    period = Period(start_ns, end_ns)
    demand = Demand(
        reader.series, period, selection, [], reader.keeps_events, not reader.hides("job_id")
    )

    def read(snapshot: Reader) -> Demand | None:
        readers = _board_readers(snapshot, selection, asked)
        if period.seconds > 0:
            plan = RollupPlan(readers.hosts, period)
            replace_thinned_hours(plan, readers.hosts)
            models = list(_models(plan, readers, demand, now_ns))
            if plan.is_outdated():
                return None
            if models:
                return demand._replace(models=models)
        if readers.boards.reduce(GPU, BOOKED, asked, []):
            return demand._replace(period=asked)
        raise NothingRecorded(why_empty(readers.boards, asked))

    return read_until_current(reader, read)


def _board_readers(reader: Reader, selection: Selection, period: Period) -> FilteredReaders:
    names_project = PROJECT in map(str.lower, selection.tags)
    if names_project or (readers := filtered_readers(reader, selection, period)).filters_owners:
        raise UsageError(
            "Demand is that of all who use a GPU, so it has no filter by user, job, account or"
            " project. Filter by --hostname, --gpus or --where model=NAME."
        )
    return readers


def _models(
    plan: RollupPlan, readers: FilteredReaders, demand: Demand, now_ns: int
) -> Iterator[ModelDemand]:
    reader, period = readers.boards, plan.period
    has_jobs = demand.keeps_jobs and demand.shows_jobs
    snapshots = job_facts.begin_snapshots(reader, period) if has_jobs else ()
    begun_boards = reader.begin(lambda: read_boards(plan, reader))
    begun_sums = reader.begin(lambda: read_sums(plan, reader))
    boards = begun_boards()
    booked = [board for board in boards if "booked" in board.fields]
    mig_uuids = {board.tag("uuid") or "" for board in booked if _pool_of(board).is_mig}
    jobs = job_facts.jobs_by_pool(snapshots, period, mig_uuids)
    complete_earlier_data(plan, reader, sums := begun_sums(), boards)
    hours = hours_by_pool(sums, silent_seconds(plan, readers, sums, boards, now_ns))
    for pool in sorted({*hours, *map(_pool_of, booked)}):
        own_hours, own_jobs = hours.get(pool, []), jobs.get(pool) or PoolJobs()
        own_boards = [board for board in booked if _pool_of(board) == pool]
        has_size = own_jobs.peaks and not pool.is_mig
        size = _size_bytes(reader, pool.model, own_hours, now_ns) if has_size else None
        yield _model_demand(pool, period, own_boards, own_hours, own_jobs, size)


def _model_demand(
    pool: Pool,
    period: Period,
    boards: Sequence[Point],
    hours: Sequence[Hour],
    jobs: PoolJobs,
    size_bytes: int | None,
) -> ModelDemand:
    runs, slurm = (job_facts.waiting_by_hour(jobs.waits[queue], period) for queue in (RUN, SLURM))
    run_waiting = 0.0
    for hour in hours:
        number = (hour.start_ns - period.start_ns) // HOUR
        of_runs = max(hour.waiting, runs[number])  # the ledger and the record have the same runs
        run_waiting, hour.waiting = run_waiting + of_runs, of_runs + slurm[number]
    waits = {queue: w for queue, own in jobs.waits.items() if (w := job_facts.waits_of(own))}
    knows_idleness = not pool.is_mig and any(b.fields.get("use_readings") for b in boards)
    shortage = shortage_of(hours, knows_idleness)
    return ModelDemand(
        pool,
        max((round(hour.booked / hour.seconds) for hour in hours), default=len(boards)),
        _counts(hours),
        _week(hours),
        shortage,
        waits,
        run_waiting / HOUR_SECONDS,
        job_facts.memory_of(jobs.peaks.values(), size_bytes),
        sum(hour.is_earlier_data for hour in hours),
        conclude(hours, shortage, list(waits.values())),
    )


def _pool_of(board: Point) -> Pool:
    """A GPU's jobs count for the mode in which the GPU was for most of the period."""
    return Pool(board.tag("model") or "", board.fields.get("mig", 0) > board.fields["booked"] / 2)


def _counts(hours: Sequence[Hour]) -> HourCounts:
    none_free = sum(hour.has_none_free for hour in hours)
    return HourCounts(len(hours), none_free, sum(hour.is_short for hour in hours))


def _week(hours: Sequence[Hour]) -> dict[tuple[int, int], HourCounts]:
    cells: dict[tuple[int, int], list[Hour]] = {}
    for hour in hours:
        start = local_datetime(hour.start_ns / SECOND)
        cells.setdefault((start.weekday(), start.hour), []).append(hour)
    return {cell: _counts(own) for cell, own in cells.items()}


def _size_bytes(reader: Reader, model: str, hours: Sequence[Hour], now_ns: int) -> int | None:
    """The hourly sums lack a GPU's size. So it is read from the last hour, or from the present."""
    view, wanted = reader.where({"model": [model]}), {"size": Reduce("max", "memory_total_bytes")}
    for start_ns in (*(hour.start_ns for hour in hours[-1:]), now_ns - SIZE_WINDOW_NS):
        for point in view.reduce(GPU, wanted, Period(start_ns, start_ns + SIZE_WINDOW_NS), []):
            return int(point.fields["size"])
    return None
