"""Adds up the throughput of several processes or runs.

Those that work at the same time are the ranks of one training, so their steps count once. If
they are more than the training has ranks, its steps are unknown. Steps that follow each other add
up. Samples and tokens always add up.
"""

from collections.abc import Iterable, Sequence

from gpumon.jobs.throughput import Throughput

MAX_LEFT_OUT_SHARE = 0.01  # of the steps. With more counts left out, their sum is unknown


def sum_of_ranks(ranks: Sequence[Sequence[Throughput]]) -> Throughput:
    """Takes the parts of each rank. Parts whose ranks are not known are given as one rank."""
    parts = [part for rank in ranks for part in rank]
    trainings = [_overlapping(rank) for rank in ranks]
    # For each training, the part with the most steps. Of all ranks, the one with the most in all.
    leaders = max(
        ([max(group, key=lambda part: part.steps or 0) for group in rank] for rank in trainings),
        key=_steps,
    )
    count = sum(max(sum(part.ranks for part in group) for group in rank) for rank in trainings)
    start_time = min(part.start_time for part in parts)
    total = Throughput(
        steps=_steps(leaders) or None,
        samples=_sum(part.samples for part in parts),
        tokens=_sum(part.tokens for part in parts),
        prompt_tokens=_sum(part.prompt_tokens for part in parts),
        seconds_per_step=_seconds_per_step(leaders),
        samples_per_second=_rate(parts, "samples_per_second"),
        tokens_per_second=_rate(parts, "tokens_per_second"),
        slowdown=max(leaders, key=lambda part: part.seconds).slowdown,
        start_time=start_time,
        seconds=max(map(_end_time, parts)) - start_time,
        ranks=count,
        world_size=max(count, *(part.world_size for part in parts)),
        left_out_samples=sum(part.left_out_samples for part in parts),
        left_out_tokens=sum(part.left_out_tokens for part in parts),
    )
    is_one_training = count <= max(len(ranks), *(part.world_size for part in parts))
    if not is_one_training or any(part.has_parallel_trainings for part in parts):
        total = total._replace(steps=None, seconds_per_step=None, slowdown=None)
    return _without_incomplete_sums(total, _steps(parts))


def work_at_once(parts: Sequence[Throughput]) -> bool:
    return len(_overlapping(parts)) < len(parts)


def _overlapping(parts: Iterable[Throughput]) -> list[list[Throughput]]:
    """Groups the parts, so that no group overlaps another in time."""
    groups: list[list[Throughput]] = []
    end_time = 0.0
    for part in sorted(parts, key=lambda part: part.start_time):
        if not groups or part.start_time > end_time:
            groups.append([])
        groups[-1].append(part)
        end_time = max(end_time, _end_time(part))
    return groups


def _end_time(part: Throughput) -> float:
    return part.start_time + part.seconds


def _steps(parts: Iterable[Throughput]) -> int:
    return sum(part.steps or 0 for part in parts)


def _sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _seconds_per_step(parts: Sequence[Throughput]) -> float | None:
    # The first step of each part is not timed.
    timed = [(p.seconds_per_step, max((p.steps or 0) - 1, 1)) for p in parts if p.seconds_per_step]
    steps = sum(count for _, count in timed)
    return sum(seconds * count for seconds, count in timed) / steps if timed else None


def _rate(parts: Sequence[Throughput], name: str) -> float | None:
    """Returns the rate over the time in which any of the parts was at work."""
    timed = [part for part in parts if getattr(part, name) is not None]
    seconds = sum(
        max(part.start_time - group[0].start_time + part.seconds for part in group)
        for group in _overlapping(timed)
    )
    return sum(getattr(part, name) * part.seconds for part in timed) / seconds if seconds else None


def _without_incomplete_sums(total: Throughput, steps: int) -> Throughput:
    """All counts of a dropped sum are then left out, also for a later sum over several runs."""
    if total.left_out_samples > MAX_LEFT_OUT_SHARE * steps:
        total = total._replace(samples=None, samples_per_second=None, left_out_samples=steps)
    if total.left_out_tokens > MAX_LEFT_OUT_SHARE * steps:
        total = total._replace(tokens=None, tokens_per_second=None, left_out_tokens=steps)
    return total
