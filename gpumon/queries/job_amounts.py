"""Gives each GPU of a stored job its time and energy, so that they add up to the job's row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpumon.accounting.averages import known_sum
from gpumon.accounting.prices import JOULES_PER_KWH
from gpumon.jobs.gpu_trace import Amounts, GpuTrace
from gpumon.jobs.summary import RunFigures
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.periods import HOUR_SECONDS
from gpumon.model.points import Point
from gpumon.queries.jobs import RUNNING, JobPart, JobRow, counted_parts

LEDGER_FIELDS = ("held_seconds", "idle_seconds", "energy_delta_joules")


def apply_ledger(
    gpus: Sequence[GpuTrace], parts: Sequence[JobPart], entries: Iterable[Point]
) -> None:
    """Replaces each GPU's sampled amounts by those of the job's ledger `entries`."""
    by_gpu: defaultdict[GpuId, list[Point]] = defaultdict(list)
    for entry in entries:
        by_gpu[gpu_id(entry.tags)].append(entry)
    for gpu in gpus:
        own = by_gpu[gpu.gpu.id]
        held, idle, joules = (known_sum(e.fields.get(name) for e in own) for name in LEDGER_FIELDS)
        sampled = gpu.amounts
        gpu.booked = Amounts(
            sampled.held_seconds if held is None else held,
            sampled.idle_seconds if idle is None else idle,
            sampled.joules if joules is None else joules,
        )
    for host in {part.host for part in parts}:
        _scale_to_totals(
            [gpu for gpu in gpus if gpu.gpu.id.host in (host, None)],
            [part for part in counted_parts(parts) if part.host == host],
        )


def with_listed_totals(total: RunFigures, row: JobRow) -> RunFigures:
    """Takes the totals from the job's row, for a job whose readings are no longer stored."""

    def times(value: float | None, unit: float) -> float | None:
        return None if value is None else value * unit

    return total._replace(
        held_seconds=times(row.gpu_hours, HOUR_SECONDS) or 0,
        idle_seconds=times(row.idle_gpu_hours, HOUR_SECONDS),
        energy_joules=times(row.energy_kwh, JOULES_PER_KWH),
        peak_memory_bytes=row.peak_memory_bytes,
        cost=row.cost,
    )


def _scale_to_totals(gpus: Sequence[GpuTrace], parts: Sequence[JobPart]) -> None:
    """Scales the amounts of one host's GPUs, so that they add up to the job's stored totals.

    A ledger entry names an owner and not a job, so a rolled-up entry may include the next run of
    the same script.
    """
    indices = {index for part in parts for index in part.gpus.split(",")}
    if indices != {str(gpu.gpu.index) for gpu in gpus} or any(p.state == RUNNING for p in parts):
        return  # the totals cover other GPUs, or are not up to date
    for name in Amounts._fields:
        total = known_sum(getattr(part, name) for part in parts)
        found = known_sum(getattr(gpu.amounts, name) for gpu in gpus)
        for gpu in gpus:
            if total is not None and len(gpus) == 1:
                gpu.booked = gpu.amounts._replace(**{name: total})
            elif total is not None and found and (own := getattr(gpu.amounts, name)):
                gpu.booked = gpu.amounts._replace(**{name: total * own / found})
