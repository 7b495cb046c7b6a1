"""Gives each GPU of a stored job its time and energy, so that they add up to the job's row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpumon.accounting.amounts import Amounts, is_booked, job_total
from gpumon.accounting.averages import known_sum
from gpumon.accounting.prices import JOULES_PER_KWH
from gpumon.jobs.gpu_trace import GpuTrace
from gpumon.jobs.summary import RunFigures
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.periods import HOUR_SECONDS
from gpumon.model.points import Point
from gpumon.queries.job_part import JobPart
from gpumon.queries.job_rows import JobRow, counted_parts

LEDGER_FIELDS = ("held_seconds", "idle_seconds", "energy_delta_joules")


def give_amounts(
    gpus: Sequence[GpuTrace], parts: Sequence[JobPart], entries: Iterable[Point]
) -> None:
    """Replaces each GPU's sampled amounts by the job's. `entries` are from the ledger."""
    counted = counted_parts(parts)
    if not all(part.uuid for part in counted):
        _divide_totals(gpus, counted, entries)
        return
    for gpu in gpus:
        total = job_total(part.amounts for part in _parts_on(gpu, counted))
        gpu.booked = Amounts(total.seconds or 0, total.idle, total.joules)


def give_amounts_until(
    gpus: Sequence[GpuTrace], parts: Sequence[JobPart], times_ns: Iterable[int]
) -> None:
    """Gives each GPU what the job had used of it before each time, where the record tells that."""
    counted = counted_parts(parts)
    for time_ns in times_ns if all(part.uuid for part in counted) else ():
        for gpu in gpus:
            amounts = [part.amounts_until(time_ns) for part in _parts_on(gpu, counted)]
            if None not in amounts:
                gpu.booked_until[time_ns] = job_total(filter(None, amounts))


def _parts_on(gpu: GpuTrace, parts: Sequence[JobPart]) -> list[JobPart]:
    return [p for p in parts if p.uuid == gpu.gpu.uuid and gpu.gpu.id.host in (None, p.host)]


def with_listed_totals(total: RunFigures, row: JobRow) -> RunFigures:
    """Takes the totals from the job's row, which also has the GPUs whose readings are gone."""

    def times(value: float | None, unit: float) -> float | None:
        return None if value is None else value * unit

    held_seconds = times(row.whole.gpu_hours, HOUR_SECONDS) or 0
    if is_booked(held_seconds - total.held_seconds):
        total = total.without_board()
    return total._replace(
        held_seconds=held_seconds,
        idle_seconds=times(row.whole.idle_gpu_hours, HOUR_SECONDS),
        energy_joules=times(row.whole.energy_kwh, JOULES_PER_KWH),
        peak_memory_bytes=row.peak_memory_bytes,
        cost=row.whole.cost,
    )


def _divide_totals(
    gpus: Sequence[GpuTrace], parts: Sequence[JobPart], entries: Iterable[Point]
) -> None:
    """Release 0.2 stored one total for each host. The ledger tells how it divides among GPUs."""
    by_gpu: defaultdict[GpuId, list[Point]] = defaultdict(list)
    for entry in entries:
        by_gpu[gpu_id(entry.tags)].append(entry)
    for gpu in gpus:
        own = by_gpu[gpu.gpu.id]
        held, idle, joules = (known_sum(e.fields.get(name) for e in own) for name in LEDGER_FIELDS)
        sampled = gpu.amounts
        gpu.booked = Amounts(
            sampled.seconds if held is None else held,
            sampled.idle if idle is None else idle,
            sampled.joules if joules is None else joules,
        )
    for host in {part.host for part in parts}:
        _scale_to_totals(
            [gpu for gpu in gpus if gpu.gpu.id.host in (host, None)],
            [part for part in parts if part.host == host],
        )


def _scale_to_totals(gpus: Sequence[GpuTrace], parts: Sequence[JobPart]) -> None:
    """Scales the amounts of one host's GPUs, so that they add up to the job's stored totals.

    A ledger entry names an owner and not a job, so a rolled-up entry may include the next run of
    the same script.
    """
    indices = {index for part in parts for index in part.gpus.split(",")}
    is_outdated = any(not part.ending and part.number is None for part in parts)
    if is_outdated or indices != {str(gpu.gpu.index) for gpu in gpus}:
        return
    for name in ("seconds", "idle", "joules"):
        total = known_sum(getattr(part.amounts, name) for part in parts)
        found = known_sum(getattr(gpu.amounts, name) for gpu in gpus)
        for gpu in gpus:
            if total is not None and len(gpus) == 1:
                gpu.booked = _with_amount(gpu.amounts, name, total)
            elif total is not None and found and (own := getattr(gpu.amounts, name)):
                gpu.booked = _with_amount(gpu.amounts, name, total * own / found)


def _with_amount(amounts: Amounts, name: str, value: float) -> Amounts:
    return Amounts().add(amounts.fields() | {name: value})
