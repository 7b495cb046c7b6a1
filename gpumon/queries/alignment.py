"""Moves the ends of a period and of its slices to times at which the stored amounts divide."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise

from gpumon.model.catalogue import GPU
from gpumon.model.periods import HOUR, MINUTE, Period
from gpumon.queries.rollups import has_dropped_points, has_only_rollups
from gpumon.queries.slices import Slice, slice_name
from gpumon.storage.reader import Reader, Reduce


def cut_into_slices(reader: Reader, asked: Period, cuts: Iterable[int]) -> list[Slice]:
    """Cuts the period at these times. Each slice has the ends that a report of it would have."""
    start_ns, end_ns = aligned_to_rollups(reader, asked)
    inside = sorted({cut for cut in cuts if asked.start_ns < cut < asked.end_ns})
    # A whole hour needs no query. A server can work on several of the other cuts at once.
    begun = {cut: reader.begin(partial(aligned_time, reader, cut)) for cut in inside if cut % HOUR}
    aligned = (begun[cut]() if cut in begun else cut for cut in inside)
    moved = (min(end_ns, max(start_ns, cut)) for cut in aligned)
    periods = (Period(*ends) for ends in pairwise([start_ns, *sorted(moved), end_ns]))
    names = map(slice_name, [asked.start_ns, *inside])
    slices = [Slice(name, own) for name, own in zip(names, periods, strict=True) if own.seconds]
    return slices or [Slice(slice_name(asked.start_ns), Period(start_ns, end_ns))]


def aligned_to_rollups(reader: Reader, period: Period) -> Period:
    """Moves each end back to the start of its roll-up, so that adjoining periods add up."""
    period = Period(*(_outside_dropped_hours(reader, time_ns) for time_ns in period))
    first_bucket_ns, last_bucket_ns = (_bucket_ns(reader, time_ns) for time_ns in period)
    start_ns = period.start_ns - period.start_ns % (first_bucket_ns or 1)
    end_ns = period.end_ns - period.end_ns % (last_bucket_ns or 1)
    least_ns = HOUR if start_ns == end_ns and not start_ns % HOUR else first_bucket_ns
    return Period(start_ns, max(end_ns, start_ns + least_ns))


def aligned_time(reader: Reader, time_ns: int) -> int:
    if not time_ns % HOUR:
        return time_ns
    time_ns = _outside_dropped_hours(reader, time_ns)
    return time_ns - time_ns % (_bucket_ns(reader, time_ns) or 1)


def _bucket_ns(reader: Reader, time_ns: int) -> int:
    """Works like `Reader.bucket_ns`, but also knows the hourly sums and the minutes that were sent.

    When a history sends a minute to a server, the ledger has it in its last nanosecond, and the job
    record at its own times.
    """
    if has_only_rollups(reader, time_ns):
        return HOUR
    if (bucket_ns := reader.bucket_ns(time_ns)) or not reader.keeps_nanoseconds:
        return bucket_ns
    end_ns = time_ns - time_ns % MINUTE + MINUTE
    booked = {"booked": Reduce("count", "interval_seconds")}
    return MINUTE if reader.reduce(GPU, booked, Period(end_ns - 1, end_ns), []) else 0


def _outside_dropped_hours(reader: Reader, time_ns: int) -> int:
    """Moves a time out of an hour that can be billed only whole, from its roll-ups."""
    if not has_dropped_points(reader, time_ns):
        return time_ns
    start_ns = time_ns - time_ns % HOUR
    # A time after the hour's last point, such as now, takes that hour in.
    is_after = reader.extent(Period(start_ns, time_ns)) and not reader.extent(
        Period(time_ns, start_ns + HOUR)
    )
    return start_ns + HOUR if is_after else start_ns
