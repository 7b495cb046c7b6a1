"""How much of a report's period has data. A host that recorded nothing counts too."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpumon.model.catalogue import GPU, GPU_SUMS
from gpumon.model.formats import first_few
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.periods import Period
from gpumon.model.points import Point, printable
from gpumon.queries.presence import expected_hosts
from gpumon.queries.rollups import BOOKED
from gpumon.queries.selection import FilteredReaders
from gpumon.storage.reader import Reader

MAX_NAMED_HOSTS = 5
_BOARD_TAGS = ("host", "gpu", "uuid", "model")


class Coverage(NamedTuple):
    gpus: int
    percent: float  # the share of the period with data, as a mean over the GPUs


def coverage_by_host(
    boards: Sequence[Point], silent: Mapping[str, int], period: Period
) -> dict[str, Coverage]:
    """Takes the booked boards, and the number of silent GPUs of each host."""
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


def silent_gpus(readers: FilteredReaders, booked: Sequence[Point], period: Period) -> list[Point]:
    """Returns the GPUs of the hosts that are not retired, and have none of the booked boards."""
    gpus = earlier_gpus(readers, booked, period)
    if not gpus or readers.boards.filters == readers.hosts.filters:
        return gpus
    # A GPU is not silent if it has only left the filters, as when another model has replaced it.
    hosts = {gpu.tag("host") or "" for gpu in gpus}
    taken = {_place(gpu) for gpu in _booked_in(readers.hosts, hosts, period)}
    return [gpu for gpu in gpus if _place(gpu) not in taken]


def earlier_gpus(readers: FilteredReaders, booked: Sequence[Point], period: Period) -> list[Point]:
    """Returns the GPUs that were booked before the period, on the other hosts that are not retired.

    A board that was replaced has left its place to the new one.
    """
    expected = expected_hosts(readers.hosts, time.time_ns())
    hosts = expected.keys() - {board.tag("host") for board in booked}
    recorded = {board.tag("uuid") for board in booked} - {None}
    boards = defaultdict(list)
    for gpu in _booked_in(readers.boards, hosts, before := Period(0, period.start_ns)):
        if gpu.tag("uuid") not in recorded:  # the board has moved, or its host has a new name
            boards[_place(gpu)].append(gpu)
    return [_last_model(readers.boards, own, before) for own in boards.values()]


def gpus_by_host(gpus: Sequence[Point]) -> dict[str, int]:
    return dict(Counter(gpu.tag("host") or "" for gpu in gpus))


def silence_note(silent: Mapping[str, int]) -> str:
    names = first_few([printable(host) for host in sorted(silent)], MAX_NAMED_HOSTS)
    return (
        f"Nothing was recorded on {names}, so any use there is missing. For a host that is"
        " gone for good, run gpumon health --retire HOST."
    )


def _place(gpu: Point) -> tuple[str | None, str | None]:
    return gpu.tag("host"), gpu.tag("gpu")


def _booked_in(reader: Reader, hosts: set[str], period: Period) -> list[Point]:
    def read(measurement: str, names: set[str]) -> list[Point]:
        view = reader.where({"host": names})
        return view.reduce(measurement, BOOKED, period, _BOARD_TAGS) if names else []

    gpus = read(GPU_SUMS, hosts) if reader.keeps_events else []
    # A daemon that was killed in its first hour has left no sums.
    return gpus + read(GPU, hosts - {gpu.tag("host") for gpu in gpus})


def _last_model(reader: Reader, boards: Sequence[Point], period: Period) -> Point:
    """Takes the boards that one place has had, and returns one of the model that it had last."""
    if len({board.tag("model") for board in boards}) == 1 or not reader.keeps_events:
        return boards[0]
    place = reader.where({tag: [boards[0].tag(tag) or ""] for tag in ("host", "gpu")})
    last = place.newest(GPU_SUMS, ["interval_seconds"], period, _BOARD_TAGS)
    return max(last or boards, key=lambda board: board.time_ns)
