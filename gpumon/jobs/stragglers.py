"""Finds the GPUs, one or a group, at whose pace a job's others go."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpumon.jobs import thresholds as limit
from gpumon.jobs.findings import Finding
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.trace import GpuTrace, gpus_of
from gpumon.jobs.work import BUSY_CLOCK, BUSY_SMS, USE, Work, is_lasting
from gpumon.model.gpus import gpu_names

Parts = dict[GpuTrace, list[Bucket]]


class _Sign(NamedTuple):
    name: str
    words: str
    is_apart: Callable[[float, float], bool]  # a low value from a high one


def _by_points(low: float, high: float) -> bool:
    return high - low >= limit.STRAGGLER_POINTS


def _by_share(percent: float) -> Callable[[float, float], bool]:
    return lambda low, high: low < high * percent / 100


_USE = _Sign(USE, "worked {:.0f}% of the time", _by_points)
_CLOCK = _Sign(
    BUSY_CLOCK, "had an SM clock of {:.0f} MHz", _by_share(limit.STRAGGLER_CLOCK_PERCENT)
)
_SMS = _Sign(BUSY_SMS, "kept {:.0f}% of the SMs at work", _by_points)
_POWER = _Sign("power_watts", "drew {:.0f} W", _by_share(limit.STRAGGLER_POWER_PERCENT))


def straggler_finding(works: Sequence[Work]) -> Finding | None:
    if len(works) < 2:
        return None
    first, last = max(w.whole.first for w in works), min(w.whole.last for w in works)
    together = {work.trace: work.trace.timeline.parts(first, last, limit.PARTS) for work in works}
    if min(Bucket(parts).seconds for parts in together.values()) < limit.MIN_SECONDS:
        return None
    are_alike = len({gpu.model for gpu in gpus_of(together)}) == 1
    for sign in (_USE, _CLOCK, _SMS, _POWER) if are_alike else (_USE,):
        if groups := _two_groups(together, sign):
            low, high = groups
            is_low = sign is _CLOCK or (sign is _USE and _are_late(low, high))
            if is_low or are_alike:  # of two models, the weaker is rightly the busier
                return _finding(sign, *((low, high) if is_low else (high, low)), is_low)
    return None


def _two_groups(together: Parts, sign: _Sign) -> tuple[Parts, Parts] | None:
    """Parted at the widest gap, if that lasts."""
    means = {gpu: Bucket(parts).mean(sign.name) for gpu, parts in together.items()}
    if not all(mean >= 0 for mean in means.values()):  # NaN is not
        return None
    _, cut = max((b - a, a) for a, b in pairwise(sorted(means.values())))
    low = {gpu: parts for gpu, parts in together.items() if means[gpu] <= cut}
    high = {gpu: parts for gpu, parts in together.items() if means[gpu] > cut}
    apart = [
        all(
            sign.is_apart(a[n].mean(sign.name), b[n].mean(sign.name))
            for a in low.values()
            for b in high.values()
        )
        for n in range(limit.PARTS)
    ]
    return (low, high) if high and is_lasting(apart) else None


def _are_late(low: Parts, high: Parts) -> bool:
    """The slow rank looks the busiest, unless the busy ones only spin, or are nearly all."""
    spin = _whole(high).mean(BUSY_SMS) < limit.FEW_SMS_PERCENT
    return spin or len(low) < len(high)


def _whole(group: Parts) -> Bucket:
    return Bucket(part for parts in group.values() for part in parts)


def _finding(sign: _Sign, slow: Parts, others: Parts, is_low: bool) -> Finding:
    evidence = ", and ".join(
        f"{gpu_names(gpus_of(group))} {sign.words.format(_whole(group).mean(sign.name))}"
        for group in (slow, others)
    )
    meaning = "" if is_low else " The slow rank looks the busiest, as the others wait for it."
    return Finding("straggler", gpus_of(slow), f"{evidence}.{meaning}")
