"""Finds the GPU time that is missing from an hour, because GPUs were down or their host silent."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from gpumon.model.catalogue import PRESENCE
from gpumon.model.periods import Period
from gpumon.model.points import Point
from gpumon.queries.coverage import silent_gpus
from gpumon.queries.demand.hours import ModelHour, Sums, read_booked
from gpumon.queries.presence import CLOCK_SKEW_NS
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import FilteredReaders
from gpumon.storage.reader import Reader, Reduce


def silent_seconds(
    plan: RollupPlan, readers: FilteredReaders, sums: Sums, boards: Sequence[Point], now_ns: int
) -> dict[ModelHour, float]:
    """An hour should have as many GPUs as any hour before it, but for those that are gone."""
    retired = _hosts_retired_since(readers.hosts, plan.period.start_ns, now_ns)
    gone = {board.tag("uuid") or "" for board in _gone_boards(boards, retired)}
    of_gone = read_booked(plan, readers.boards.where({"uuid": gone})) if gone else {}
    absent = _down_throughout(boards)
    booked = [board for board in boards if "booked" in board.fields]
    absent.update(gpu.tag("model") or "" for gpu in silent_gpus(readers, booked, plan.period))
    most_gpus: defaultdict[str, int] = defaultdict(int)
    silent = {}
    for key, amounts in sums.items():
        gpus = (amounts["booked"] - of_gone.get(key, 0)) / amounts["seconds"]
        most_gpus[key.model] = max(most_gpus[key.model], round(gpus))
        silent[key] = (max(0, most_gpus[key.model] - gpus) + absent[key.model]) * amounts["seconds"]
    return silent


def _gone_boards(boards: Sequence[Point], retired_hosts: Collection[str]) -> Iterator[Point]:
    """Yields the boards of retired hosts, and those whose place another model has had too."""
    models = defaultdict(set)
    for board in boards:
        models[board.tag("host"), board.tag("gpu")].add(board.tag("model"))
    for board in boards:
        host = board.tag("host")
        if host in retired_hosts or len(models[host, board.tag("gpu")] - {None}) > 1:
            yield board


def _hosts_retired_since(reader: Reader, start_ns: int, now_ns: int) -> set[str]:
    wanted = {"retired": Reduce("max", "presence_retired_seconds")}
    period = Period(start_ns, now_ns + CLOCK_SKEW_NS)
    return {mark.tag("host") or "" for mark in reader.reduce(PRESENCE, wanted, period, ["host"])}


def _down_throughout(boards: Sequence[Point]) -> Counter[str]:
    booked = {(each.tag("host"), each.tag("gpu")) for each in boards if "booked" in each.fields}
    hosts = {host for host, _ in booked}  # on other hosts, only a run or the library has recorded
    return Counter(
        board.tag("model") or ""
        for board in boards
        if board.tag("host") in hosts
        and (board.tag("host"), board.tag("gpu")) not in booked
        and not board.fields.get("use_readings")
    )
