"""What one run used, and its verdict."""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from gpumon.accounting.prices import Prices
from gpumon.jobs.endings import Ending
from gpumon.jobs.timeline import Bucket, known
from gpumon.jobs.trace import GpuTrace, Trace
from gpumon.jobs.verdict import JobContext, Verdict, judge
from gpumon.model.gpus import Gpu
from gpumon.model.points import Tags
from gpumon.sources.processes.oom import OomKills


class Run(NamedTuple):
    """A command under `gpumon run`, or any other job."""

    id: str
    command: str  # its short name: arguments hold secrets
    host: str
    start_ns: int
    duration_seconds: float
    exit_status: int | None  # None if it is not known
    signal: int | None = None
    oom_kills: OomKills = OomKills()
    name: str | None = None
    user: str | None = None
    account: str | None = None
    tags: Tags = ()  # the user's own
    is_running: bool = False
    is_in_step: bool = True


class RunFigures(NamedTuple):
    """Of one GPU or of several, while the job held them. The names are those of the JSON form."""

    held_seconds: float
    utilization_percent: float | None
    utilization_p10_percent: float | None
    utilization_p90_percent: float | None
    sm_active_percent: float | None
    tensor_active_percent: float | None
    peak_memory_bytes: int | None
    memory_total_bytes: int | None
    power_watts: float | None
    energy_joules: float | None
    energy_estimated: bool
    cost: float | None
    idle_seconds: float | None


class RunSummary(NamedTuple):
    run: Run
    gpus: list[tuple[GpuTrace, RunFigures]]
    total: RunFigures
    verdict: Verdict
    prices: Prices


def summarise(
    run: Run, trace: Trace, visible: Collection[Gpu] | None, prices: Prices
) -> RunSummary:
    gpus = trace.gpus(visible)
    each = [(gpu, _figures([gpu], prices)) for gpu in gpus]
    ending = Ending(run.exit_status, run.signal, run.oom_kills)
    verdict = judge(trace, visible, JobContext(ending, run.command, run.is_in_step))
    if prices.are_set and any(usage.cost is None for _, usage in each):
        verdict.notes.append(prices.why_unknown(gpu.gpu.model for gpu in gpus))
    return RunSummary(run, each, _figures(gpus, prices), verdict, prices)


def _figures(gpus: Sequence[GpuTrace], prices: Prices) -> RunFigures:
    total = Bucket(gpu.total for gpu in gpus)
    seconds_at = [sum(column) for column in zip(*(gpu.seconds_at for gpu in gpus), strict=True)]
    amounts = [(gpu.amounts, gpu.gpu.model) for gpu in gpus]
    return RunFigures(
        sum((each.held_seconds for each, _ in amounts), 0.0),
        known(total.mean("utilization_percent")),
        _percentile(seconds_at, 0.1),
        _percentile(seconds_at, 0.9),
        known(total.mean("sm_active_percent")),
        known(total.mean("tensor_active_percent")),
        _bytes(total, "job_memory_bytes"),
        _bytes(total, "memory_total_bytes"),
        known(total.mean("power_watts")),
        _whole([each.joules for each, _ in amounts]),
        any(gpu.is_energy_estimated for gpu in gpus),
        prices.cost((each.held_seconds, each.joules, model) for each, model in amounts)
        if gpus
        else None,
        _whole([each.idle_seconds for each, _ in amounts]),
    )


def _whole(parts: Sequence[float | None]) -> float | None:
    """One unknown part makes the sum unknown."""
    return sum(filter(None, parts), 0.0) if parts and None not in parts else None


def _bytes(total: Bucket, name: str) -> int | None:
    return int(total.peak(name)) if total.has(name) else None


def _percentile(seconds_at: Iterable[float], share: float) -> float | None:
    below = list(accumulate(seconds_at))
    if not any(below):
        return None
    return float(next(n for n, seconds in enumerate(below) if seconds >= share * below[-1]))
