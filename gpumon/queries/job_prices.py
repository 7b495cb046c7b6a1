"""Reads what the parts of jobs had used when a price changed, so that each side gets its price."""

from collections.abc import Iterable, Sequence

from gpumon.accounting.amounts import Amounts
from gpumon.accounting.prices import Prices
from gpumon.jobs.parts import FIRST
from gpumon.model.periods import HOUR, Period
from gpumon.queries.alignment import aligned_time
from gpumon.queries.job_part import JobPart
from gpumon.queries.parts import begin_parts_at, find_jobs
from gpumon.storage.reader import Reader


def prepare_pricing(
    reader: Reader, parts: Sequence[JobPart], prices: Prices, period: Period | None = None
) -> Prices:
    """Gives the parts their `until`, and returns the prices with which to price them.

    `period` is that of the parts' `in_period`. A change of price moves as it does in a report.
    """
    if not (prices.changes and parts):
        return prices
    lives = Period(min(p.start_ns for p in parts), max(p.end_ns for p in parts) + 1)
    prices = _moved(reader, prices, lives)
    times = prices.change_times(lives)
    if period and prices.change_times(period):
        times.append(period.start_ns)
    for part in parts:
        part.period = period
    for time_ns in times:
        across = [p for p in parts if p.start_ns < time_ns <= p.end_ns]
        for store in reader.with_own_history():
            _read_until(store, across, time_ns)
    return prices


def _moved(reader: Reader, prices: Prices, period: Period) -> Prices:
    """Moves each change back to where the stored amounts divide, which is at most an hour."""
    changes = (
        change._replace(time_ns=aligned_time(reader, change.time_ns))
        if period.start_ns < change.time_ns < period.end_ns + HOUR
        else change
        for change in prices.changes
    )
    return prices._replace(changes=tuple(changes))


def _read_until(reader: Reader, parts: Sequence[JobPart], time_ns: int) -> None:
    """A part stays without amounts for this time if the store no longer has its snapshots."""
    unknown = {
        (part.host, part.number): part
        for part in parts
        if part.number is not None and time_ns not in part.until
    }
    if not (unknown and reader.keeps_events):
        return
    for key, then in begin_parts_at(_of_hosts(reader, unknown.values()), time_ns)().items():
        if part := unknown.pop(key, None):
            part.until = {**part.until, time_ns: then.amounts}
    if unknown:  # their jobs had begun by then, but these parts may have begun later
        later = Period(time_ns, max(part.end_ns for part in unknown.values()) + 1)
        for key, _ in find_jobs(_of_hosts(reader, unknown.values()), later, FIRST):
            if part := unknown.get(key):
                part.until = {**part.until, time_ns: Amounts()}


def _of_hosts(reader: Reader, parts: Iterable[JobPart]) -> Reader:
    return reader.where({"host": {part.host for part in parts}})
