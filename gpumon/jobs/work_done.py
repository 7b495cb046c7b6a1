"""Joins the work that was counted to the energy and the cost of the runs that did it."""

from collections import defaultdict
from collections.abc import Sequence

from gpumon.accounting.amounts import Amounts, is_booked, job_total
from gpumon.jobs.summary import RunSummary
from gpumon.jobs.throughput import GpuUse, Throughput
from gpumon.jobs.throughput_sums import sum_of_ranks, work_at_once
from gpumon.model.periods import SECOND


def with_throughput(summary: RunSummary, counted: Throughput) -> RunSummary:
    """Adds the steps of a run, or the tokens of its server, to its summary."""
    if not counted.start_time:
        run = summary.run
        counted = counted._replace(start_time=run.start_ns / SECOND, seconds=run.duration_seconds)
    if earlier := summary.details.throughput:
        counted = _merged(*((earlier, counted) if earlier.is_training else (counted, earlier)))
    # If only some ranks here mark the steps of a job on several hosts, they may give the tokens of
    # all hosts. This host's energy would be too little for those.
    is_comparable = not counted.ranks < len(summary.gpus) < counted.world_size
    counted = counted._replace(uses=_uses(summary) if is_comparable else ())
    return summary.with_details(throughput=_with_totals(counted, [summary.total.cost]))


def throughput_of_runs(runs: Sequence[Throughput], covers_all_hosts: bool) -> Throughput | None:
    """Returns the throughput of a job, from that of its runs, each with its cost."""
    if not runs or work_at_once([run for run in runs if not run.is_training]):
        return None  # runs that scrape at the same time may have read the same server
    total = sum_of_ranks([runs]) if runs[1:] else runs[0]
    is_comparable = covers_all_hosts and all(run.uses for run in runs)
    uses = tuple(use for run in runs for use in run.uses) if is_comparable else ()
    return _with_totals(total._replace(uses=uses, runs=len(runs)), [run.cost for run in runs])


def _merged(training: Throughput, server: Throughput) -> Throughput:
    """Trained and generated tokens are not added up. Those that the job itself gave come first."""
    if training.tokens or training.left_out_tokens:
        return training
    return training._replace(
        tokens=server.tokens,
        prompt_tokens=server.prompt_tokens,
        tokens_per_second=server.tokens_per_second,
    )


def _uses(summary: RunSummary) -> tuple[GpuUse, ...]:
    by_model: defaultdict[str | None, list[Amounts]] = defaultdict(list)
    for trace, _ in summary.gpus:
        by_model[trace.gpu.model].append(trace.amounts)
    totals = {model: job_total(amounts) for model, amounts in by_model.items()}
    return tuple(
        GpuUse(total.seconds or 0.0, total.joules, model)
        for model, total in totals.items()
        if is_booked(total.seconds)
    )


def _with_totals(counted: Throughput, costs: Sequence[float | None]) -> Throughput:
    total = job_total(Amounts(use.seconds, joules=use.joules) for use in counted.uses)
    cost = sum(filter(None, costs), 0.0) if counted.uses and None not in costs else None
    return counted._replace(joules=total.joules, cost=cost)
