"""One GPU or a group of GPUs differed from all the other GPUs that were in step with it, on any
host. See [stragglers](#stragglers). The kinds below are then not reported.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpumon.jobs.findings import Finding, JobFacts, Kind
from gpumon.jobs.findings.few_sms import FEW_SMS_PERCENT
from gpumon.jobs.findings.idle import active_works
from gpumon.jobs.gpu_trace import BUSY_CLOCK, BUSY_SMS, USE, GpuTrace, gpus_of
from gpumon.jobs.in_step import groups_in_step
from gpumon.jobs.timeline import Bucket
from gpumon.jobs.work import MIN_SECONDS, PARTS, Work, is_lasting
from gpumon.model.gpus import gpu_names

# GPUs differ if their utilization or SM activity is at least this many percentage points apart
STRAGGLER_POINTS = 20
# GPUs also differ if the lower SM clock is below this share of the higher clock
STRAGGLER_CLOCK_PERCENT = 80
# GPUs also differ if the lower power is below this share of the higher power
STRAGGLER_POWER_PERCENT = 70

Group = dict[GpuTrace, list[Bucket]]  # for each GPU, the parts of the time in which all GPUs worked


class _Measure(NamedTuple):
    """A reading by which GPUs are compared."""

    reading: str
    template: str
    differs: Callable[[float, float], bool]  # takes the lower value, then the higher value


def _by_points(low: float, high: float) -> bool:
    return high - low >= STRAGGLER_POINTS


def _by_share(percent: float) -> Callable[[float, float], bool]:
    return lambda low, high: low < high * percent / 100


_USE = _Measure(USE, "worked {:.0f}% of the time", _by_points)
_CLOCK = _Measure(BUSY_CLOCK, "had an SM clock of {:.0f} MHz", _by_share(STRAGGLER_CLOCK_PERCENT))
_SMS = _Measure(BUSY_SMS, "kept {:.0f}% of the SMs at work", _by_points)
_POWER = _Measure("power_watts", "drew {:.0f} W", _by_share(STRAGGLER_POWER_PERCENT))


def find(job: JobFacts) -> Iterator[Finding]:
    if job.is_in_step and len(works := active_works(job)) > 1:
        for group in groups_in_step(works):
            if len(group) > 1:
                yield from _find_among(group)


def _find_among(works: Sequence[Work]) -> Iterator[Finding]:
    first, last = max(w.whole.first for w in works), min(w.whole.last for w in works)
    gpus = {work.trace: work.trace.timeline.parts(first, last, PARTS) for work in works}
    if min(Bucket(parts).seconds for parts in gpus.values()) < MIN_SECONDS:
        return
    is_one_model = len({gpu.model for gpu in gpus_of(gpus)}) == 1
    for measure in (_USE, _CLOCK, _SMS, _POWER) if is_one_model else (_USE,):
        if groups := _split(gpus, measure):
            low, high = groups
            is_low_slow = measure is _CLOCK or (measure is _USE and _is_less_busy_slow(low, high))
            if is_low_slow or is_one_model:  # it is normal that the weaker of two models is busier
                slow, others = (low, high) if is_low_slow else (high, low)
                yield _finding(measure, slow, others, is_low_slow)
                return


def _split(gpus: Group, measure: _Measure) -> tuple[Group, Group] | None:
    """Splits the GPUs at the widest gap. Returns the low and the high group if the gap lasts."""
    means = {gpu: Bucket(parts).mean(measure.reading) for gpu, parts in gpus.items()}
    if not all(mean >= 0 for mean in means.values()):  # an unknown mean is NaN
        return None
    _, cut = max((b - a, a) for a, b in pairwise(sorted(means.values())))
    low = {gpu: parts for gpu, parts in gpus.items() if means[gpu] <= cut}
    high = {gpu: parts for gpu, parts in gpus.items() if means[gpu] > cut}
    differs_in_part = [
        all(
            measure.differs(a[n].mean(measure.reading), b[n].mean(measure.reading))
            for a in low.values()
            for b in high.values()
        )
        for n in range(PARTS)
    ]
    return (low, high) if high and is_lasting(differs_in_part) else None


def _is_less_busy_slow(low: Group, high: Group) -> bool:
    """The slow rank usually looks the busiest. It does not if the busy GPUs are the majority, or
    if they only spin on a few SMs while they wait.
    """
    return _whole(high).mean(BUSY_SMS) < FEW_SMS_PERCENT or len(low) < len(high)


def _whole(group: Group) -> Bucket:
    return Bucket(part for parts in group.values() for part in parts)


def _finding(measure: _Measure, slow: Group, others: Group, is_low_slow: bool) -> Finding:
    def describe(group: Group) -> str:
        mean = _whole(group).mean(measure.reading)
        return f"{gpu_names(gpus_of(group))} {measure.template.format(mean)}"

    why = "" if is_low_slow else " The slow rank looks the busiest, as the others wait for it."
    return Finding(KIND.name, gpus_of(slow), f"{describe(slow)}, and {describe(others)}.{why}")


KIND: Kind = Kind(
    name="straggler",
    order=150,
    title="Straggler",
    advice="Compare that rank's share of the work, its data loading and its GPU's cooling with the"
    " others'. Ranks that keep in step go at the pace of the slowest.",
    find=find,
    readings=("power_watts",),
    is_about_activity=True,
    # The other GPUs wait for the straggler, in kernels that use few SMs.
    explains_activity=lambda job: job.has(KIND),
)
