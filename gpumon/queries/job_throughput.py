"""Reads the throughput of a stored job from the ends of its runs."""

from collections.abc import Sequence

from gpumon.accounting.amounts import Amounts
from gpumon.accounting.prices import Prices, Use
from gpumon.jobs.details import stored_details
from gpumon.jobs.throughput import Throughput
from gpumon.jobs.work_done import throughput_of_runs
from gpumon.model.periods import Period
from gpumon.queries.job_part import JobPart


def job_throughput(parts: Sequence[JobPart], prices: Prices) -> Throughput | None:
    runs = {
        (part.host, part.run_id): counted._replace(cost=_cost(counted, part, parts, prices))
        for part in parts
        if part.run and (counted := stored_details(part.run.fields).throughput)
    }
    # Trained and generated tokens are not added up.
    runs = {key: run for key, run in runs.items() if run.is_training} or runs
    covers_all_hosts = {part.host for part in parts if part.gpus} <= {host for host, _ in runs}
    return throughput_of_runs(list(runs.values()), covers_all_hosts)


def _cost(
    counted: Throughput, run: JobPart, parts: Sequence[JobPart], prices: Prices
) -> float | None:
    """Across a change of price, the run's own record tells how much it had used by then."""
    period = Period(run.start_ns, run.end_ns + 1)
    own = [p for p in parts if p.run_id == run.run_id and p.host == run.host and not p.run]
    own = [part for part in own if not part.is_of_daemon] or own
    if own and prices.change_times(period):
        return prices.cost_over(part.whole_use for part in own)
    return prices.cost_over(
        Use(use.model, period, Amounts(use.seconds, joules=use.joules)) for use in counted.uses
    )
