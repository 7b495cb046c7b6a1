"""Reads the tokens that a daemon with `--scrape` has counted for a job."""

from collections.abc import Sequence

from gpumon.accounting.amounts import Amounts, job_total
from gpumon.accounting.prices import Prices, Use
from gpumon.jobs.throughput import GpuUse, Throughput
from gpumon.model.catalogue import SERVER
from gpumon.model.periods import HOUR, SECOND, Period
from gpumon.model.points import Fields, Point
from gpumon.model.served import (
    COUNT_TAG,
    SERVED_GPUS,
    SERVED_HELD,
    SERVED_JOULES,
    STORED_AS,
    Served,
)
from gpumon.queries.job_part import JobPart
from gpumon.queries.job_rows import job_span
from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.storage.reader import Reader, Reduce

_TOTALS = (*STORED_AS.values(), SERVED_HELD, SERVED_JOULES, SERVED_GPUS)


def served_throughput(
    reader: Reader, parts: Sequence[JobPart], prices: Prices
) -> Throughput | None:
    """Each start of a daemon begins a count of its own, and a count's totals never fall."""
    start_ns, end_ns = job_span(parts)
    period = Period(start_ns - start_ns % HOUR, end_ns + HOUR)  # a roll-up may hold either end
    own = reader.where({"host": {part.host for part in parts}, "job_id": [parts[0].id]})
    wanted = {name: Reduce("max", name) for name in _TOTALS}

    def counts_in(span: Period) -> list[Point]:
        points = own.reduce(SERVER, wanted, span, ["host", COUNT_TAG])
        return [point for point in points if point.fields.get(STORED_AS["seconds"])]

    counts = counts_in(period)
    if not counts or len({point.tag("host") for point in counts}) > 1:
        return None  # the servers of several hosts may each count the same tokens
    served = Served()
    for count in counts:
        served = served.plus(Served(*(count.fields.get(n, 0) for n in STORED_AS.values())))
    interval = max(FULL_INTERVAL, *(part.interval for part in parts))
    use = _use([c.fields for c in counts], parts) if served.is_nearly_whole(interval) else None
    life, cost = Period(start_ns, end_ns + 1), None
    if use:
        until = {
            time_ns: _amounts([c.fields for c in counts_in(Period(period.start_ns, time_ns))])
            for time_ns in prices.change_times(life)
        }
        cost = prices.cost_over(
            [Use(use.model, life, Amounts(use.seconds, joules=use.joules), until)]
        )
    return Throughput(
        tokens=round(served.tokens),
        prompt_tokens=round(served.prompt_tokens),
        tokens_per_second=served.tokens_per_second,
        joules=use.joules if use else None,
        cost=cost,
        start_time=start_ns / SECOND,
        seconds=served.seconds,
        runs=0,  # a daemon has counted them
    )


def _amounts(counts: Sequence[Fields]) -> Amounts:
    return job_total(Amounts(c.get(SERVED_HELD), joules=c.get(SERVED_JOULES)) for c in counts)


def _use(counts: Sequence[Fields], parts: Sequence[JobPart]) -> GpuUse | None:
    """Returns None unless the counts have the time and the energy of all the job's GPUs."""
    booked = [part for part in parts if part.uuid]
    gpus, models = {(part.host, part.uuid) for part in booked}, {part.model for part in booked}
    if any(count.get(SERVED_GPUS, 0) < len(gpus) or SERVED_HELD not in count for count in counts):
        return None
    total = _amounts(counts)
    return GpuUse(total.seconds or 0.0, total.joules, models.pop() if len(models) == 1 else None)
