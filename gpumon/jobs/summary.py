"""Sums up what one run used, and adds its verdict."""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from gpumon.accounting.amounts import job_total
from gpumon.accounting.prices import Prices, Use
from gpumon.jobs.details import Details
from gpumon.jobs.endings import Ending
from gpumon.jobs.gpu_trace import JOB_MEMORY, SMS, TENSOR, TOTAL_MEMORY, USE, GpuTrace, total_of
from gpumon.jobs.tensor_peak import tensor_peak_clock, tensor_peak_percent
from gpumon.jobs.timeline import Bucket, none_if_nan
from gpumon.jobs.trace import Trace
from gpumon.jobs.verdict import JobContext, Verdict, judge
from gpumon.model.causes import Cause
from gpumon.model.gpus import Gpu
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Tags
from gpumon.sources.processes.oom import OomKills


class Run(NamedTuple):
    """A command under `gpumon run`, or any other job."""

    id: str
    command: str  # only its short name, because arguments can hold secrets
    host: str
    start_ns: int
    duration_seconds: float
    exit_status: int | None  # None if it is not known
    signal: int | None = None
    oom_kills: OomKills = OomKills()
    name: str | None = None
    user: str | None = None
    account: str | None = None
    tags: Tags = ()  # the tags that the user gave
    is_running: bool = False
    is_in_step: bool = True  # see `identity.is_in_step`
    waited_seconds: float | None = None  # for its GPUs; only a run with --free has it
    project: str | None = None  # at its start. It is known only for a stored job
    got_stop_signal: bool = False  # `gpumon run` passed one on, whatever the status then was
    queued_seconds: float | None = None  # in Slurm, before its first start

    @property
    def ending(self) -> Ending:
        return Ending(self.exit_status, self.signal, self.oom_kills)

    @property
    def period(self) -> Period:
        return Period(self.start_ns, self.start_ns + round(self.duration_seconds * SECOND))


class RunFigures(NamedTuple):
    """The figures of one GPU or of several GPUs, over the time in which the job held them.

    Time, energy and cost are the job's share. The last two figures are those of the whole board.
    """

    held_seconds: float
    utilization_percent: float | None
    utilization_p10_percent: float | None
    utilization_p90_percent: float | None
    sm_active_percent: float | None
    tensor_active_percent: float | None
    tensor_peak_percent: float | None
    tensor_peak_clock: str | None
    peak_memory_bytes: int | None
    memory_total_bytes: int | None
    power_watts: float | None
    energy_joules: float | None
    energy_estimated: bool
    cost: float | None
    idle_seconds: float | None
    board_held_seconds: float | None = None
    board_energy_joules: float | None = None

    def without_board(self) -> "RunFigures":
        """Returns the figures of a job whose readings are too few to tell the board's."""
        return self._replace(board_held_seconds=None, board_energy_joules=None)


class RunSummary(NamedTuple):
    run: Run
    gpus: list[tuple[GpuTrace, RunFigures]]
    total: RunFigures
    verdict: Verdict
    prices: Prices
    details: Details = Details()
    # Only a stored job has these two.
    seconds_by_cause: Sequence[tuple[Cause, float]] = ()
    others: Sequence[str] = ()  # the other jobs with the ID or name that found it, the newest first

    def with_details(self, **parts: Any) -> "RunSummary":
        return self._replace(details=self.details._replace(**parts))

    def with_note(self, note: str) -> "RunSummary":
        return self._replace(verdict=self.verdict._replace(notes=[*self.verdict.notes, note]))


def summarise(
    run: Run, trace: Trace, visible: Collection[Gpu] | None, prices: Prices
) -> RunSummary:
    """`visible` has the GPUs that the job was allowed to use. None means all GPUs."""
    gpus, prices = trace.gpus(visible), prices.within(run.period)
    rows = [(gpu, _figures([gpu], run.period, prices)) for gpu in gpus]
    verdict = judge(trace, visible, JobContext(run.ending, run.command, run.is_in_step))
    if prices.are_set and any(figures.cost is None for _, figures in rows):
        verdict.notes.append(why_no_cost(gpus, prices))
    details = Details(resources=trace.resources)
    return RunSummary(run, rows, _figures(gpus, run.period, prices), verdict, prices, details)


def why_no_cost(gpus: Sequence[GpuTrace], prices: Prices) -> str:
    lacks_energy = any(gpu.amounts.joules is None for gpu in gpus)
    return prices.why_unknown((gpu.gpu.model for gpu in gpus), lacks_energy)


def _figures(gpus: Sequence[GpuTrace], period: Period, prices: Prices) -> RunFigures:
    total, amounts = total_of(gpus), [gpu.amounts for gpu in gpus]
    share, boards = job_total(amounts), [gpu.board_amounts for gpu in gpus]
    billed = [Use(gpu.gpu.model, period, gpu.amounts, gpu.booked_until) for gpu in gpus]
    return RunFigures(
        held_seconds=share.seconds or 0.0,
        utilization_percent=none_if_nan(total.mean(USE)),
        utilization_p10_percent=_utilization_percentile(gpus, 0.1),
        utilization_p90_percent=_utilization_percentile(gpus, 0.9),
        sm_active_percent=none_if_nan(total.mean(SMS)),
        tensor_active_percent=none_if_nan(total.mean(TENSOR)),
        tensor_peak_percent=tensor_peak_percent(gpus),
        tensor_peak_clock=tensor_peak_clock(gpus),
        peak_memory_bytes=_peak_bytes(total, JOB_MEMORY),
        memory_total_bytes=_peak_bytes(total, TOTAL_MEMORY),
        power_watts=none_if_nan(total.mean("power_watts")),
        energy_joules=share.joules,
        energy_estimated=any(gpu.is_energy_estimated for gpu in gpus),
        cost=prices.cost_over(billed) if gpus else None,
        idle_seconds=share.idle,
        board_held_seconds=_sum_if_all_known([board.seconds for board in boards]),
        board_energy_joules=_sum_if_all_known([board.joules for board in boards]),
    )


def _sum_if_all_known(parts: Sequence[float | None]) -> float | None:
    return sum(filter(None, parts), 0.0) if parts and None not in parts else None


def _peak_bytes(total: Bucket, name: str) -> int | None:
    return int(total.peak(name)) if total.has(name) else None


def _utilization_percentile(gpus: Sequence[GpuTrace], share: float) -> float | None:
    """Returns the lowest utilization that the GPUs did not exceed for this share of the time."""
    seconds_at = (sum(gpu.seconds_by_utilization.get(n, 0) for gpu in gpus) for n in range(101))
    up_to = list(accumulate(seconds_at))
    if not any(up_to):
        return None
    return float(next(n for n, seconds in enumerate(up_to) if seconds >= share * up_to[-1]))
