"""How much of a report's period has data. A host that recorded nothing counts too."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpumon.accounting.amounts import is_booked
from gpumon.model.catalogue import GPU, GPU_SUMS
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.periods import Period
from gpumon.model.points import Point, printable
from gpumon.queries.presence import expected_hosts
from gpumon.queries.selection import FilteredReaders
from gpumon.storage.reader import Reader, Reduce

MAX_NAMED_HOSTS = 5
_BOOKED = {"booked": Reduce("sum", "interval_seconds")}


class Coverage(NamedTuple):
    gpus: int
    percent: float  # the share of the period with data, as a mean over the GPUs


def coverage_by_host(
    boards: Sequence[Point], silent: Mapping[str, int], period: Period
) -> dict[str, Coverage]:
    """Takes the booked boards, and the result of `silent_hosts`."""
    seconds: defaultdict[str, defaultdict[GpuId, float]] = defaultdict(lambda: defaultdict(float))
    for board in boards:
        seconds[board.tag("host") or ""][gpu_id(board.tags)] += board.fields["seconds"]
    hosts = {host: Coverage(gpus, 0.0) for host, gpus in silent.items()}
    for host, gpus in seconds.items():
        shares = [min(1.0, recorded / period.seconds) for recorded in gpus.values()]
        hosts[host] = Coverage(len(shares), 100 * sum(shares) / len(shares))
    return dict(sorted(hosts.items()))


def overall_coverage(hosts: Mapping[str, Coverage]) -> Coverage:
    gpus = sum(each.gpus for each in hosts.values())
    return Coverage(gpus, sum(each.gpus * each.percent for each in hosts.values()) / (gpus or 1))


def silent_hosts(
    readers: FilteredReaders, boards: Sequence[Point], period: Period
) -> dict[str, int]:
    """Returns the number of GPUs of each host that is not retired, and has none of these boards.

    Only GPUs that were booked before the period count. So a host that joined later is left out,
    and so is one that does not fit the filters.
    """
    expected = expected_hosts(readers.hosts, time.time_ns())
    boards = [board for board in boards if is_booked(board.fields.get("seconds"))]
    hosts = expected.keys() - {board.tag("host") for board in boards}
    earlier = _booked_before(readers.boards, GPU_SUMS, hosts, period)
    # A daemon that was killed in its first hour has left no sums.
    hosts -= {gpu.tag("host") for gpu in earlier}
    earlier += _booked_before(readers.boards, GPU, hosts, period)
    recorded = {board.tag("uuid") for board in boards} - {None}
    indices = defaultdict(set)  # a board that was replaced has left its index to the new one
    for gpu in earlier:
        if gpu.tag("uuid") not in recorded:  # the board has moved, or its host has a new name
            indices[gpu.tag("host") or ""].add(gpu.tag("gpu"))
    return {host: len(own) for host, own in indices.items()}


def silence_note(silent: Mapping[str, int]) -> str:
    names = ", ".join(map(printable, sorted(silent)[:MAX_NAMED_HOSTS]))
    more = f" and {len(silent) - MAX_NAMED_HOSTS:,} more" if len(silent) > MAX_NAMED_HOSTS else ""
    return (
        f"Nothing was recorded on {names}{more}, so any use there is missing. For a host that is"
        " gone for good, run gpumon health --retire HOST."
    )


def _booked_before(
    reader: Reader, measurement: str, hosts: set[str], period: Period
) -> list[Point]:
    if not hosts or (measurement == GPU_SUMS and not reader.keeps_events):
        return []
    before = Period(0, period.start_ns)
    return reader.where({"host": hosts}).reduce(
        measurement, _BOOKED, before, ["host", "gpu", "uuid"]
    )
