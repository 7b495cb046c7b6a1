"""Follows a job sample by sample, so that the daemon can report a hang while it lasts.

The numbers of the rule are in `findings/hang.py`.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from gpumon.jobs.findings import hang as rule
from gpumon.jobs.findings.power_capped import AT_LIMIT_PERCENT
from gpumon.jobs.frozen_tokens import FrozenTokens
from gpumon.jobs.gpu_trace import MEMORY_USE, POWER, TENSOR, USE, Hang, Hangs
from gpumon.model.gpus import Gpu
from gpumon.model.points import Fields
from gpumon.model.served import MAYBE_FROZEN

_NEEDED = {USE, MEMORY_USE, POWER}


class _OwnWork:
    """What one GPU drew while the job worked on it. A sample counts by its utilization."""

    __slots__ = ("_joules", "_traffic", "seconds", "until")

    def __init__(self) -> None:
        self.seconds = self.until = self._joules = self._traffic = 0.0

    def add(self, seconds: float, values: Fields) -> None:
        if POWER in values:
            weight = seconds * values.get(USE, 0) / 100
            self.seconds += weight
            self._joules += weight * values[POWER]
            self._traffic += weight * values.get(MEMORY_USE, 0)

    @property
    def watts(self) -> float:
        """It is NaN until the GPU has worked for long enough, so no power is below it."""
        return self._joules / self.seconds if self.seconds >= rule.HANG_WORK_SECONDS else math.nan

    @property
    def had_traffic(self) -> bool:
        return self._traffic > rule.HANG_MEMORY_PERCENT * self.seconds


class HangDetector:
    def __init__(self) -> None:
        self._spin: Hang | None = None
        self._longest: Hang | None = None
        self._possible: Hang | None = None
        self._longest_possible: Hang | None = None
        self._work: defaultdict[Gpu, _OwnWork] = defaultdict(_OwnWork)
        self._spin_seconds: defaultdict[Gpu, float] = defaultdict(float)
        self._resumed_seconds = 0.0
        self._frozen = FrozenTokens()

    @property
    def current(self) -> Hang | None:
        """The hang that goes on now. Frozen tokens come first, as they count for a server too."""
        frozen = self._frozen.current
        return frozen if frozen and frozen.seconds >= rule.HANG_SECONDS else self._spin

    @property
    def suspected_seconds(self) -> float:
        """For how long the samples have looked as if the job might hang, or 0."""
        if not (self._spin or self._possible or self._frozen.current):
            return 0
        return max(h.seconds for h in (self._spin, self._possible, self._frozen.current) if h)

    @property
    def hangs(self) -> Hangs:
        spins = (self._spin, self._longest, self._longest_possible, dict(self._spin_seconds))
        return Hangs(*spins, self._frozen.current, self._frozen.longest)

    def resume(self, seconds: float) -> None:
        """Continues a hang that was found before a restart, whose time at work is forgotten."""
        self._resumed_seconds = seconds
        self._frozen.resume(seconds)

    def add(self, elapsed: float, seconds: float, gpus: Mapping[Gpu, Fields]) -> None:
        """Takes the readings of all the GPUs that the job holds."""
        if self._spin and any(_has_failed_reading(gpus.get(gpu)) for gpu in self._spin.watts):
            return  # a reading that failed neither ends a hang nor adds to it
        sure, possible = {}, {}
        for gpu, values in gpus.items():
            work = self._work[gpu]
            spins = _is_quiet(values) and _spins(values, work)
            if spins is not False:
                possible[gpu] = values
            if spins or (spins is None and self._resumed_seconds and values.keys() >= _NEEDED):
                sure[gpu] = values
                self._spin_seconds[gpu] += seconds
            elif spins is False or not self._draws_less(gpu, values):
                work.add(seconds, values)
                if values.get(USE, 0) >= rule.HANG_IDLE_PERCENT:
                    work.until = elapsed
        if self._frozen.current or any(MAYBE_FROZEN in values for values in gpus.values()):
            spinning = [gpu for gpu in possible if gpu in sure or self._draws_less(gpu, gpus[gpu])]
            idle = [gpu for gpu in gpus if gpu not in possible and _is_idle(gpus[gpu])]
            self._frozen.add(elapsed, seconds, gpus, _in_order(spinning), _in_order(idle))
        if not (possible or self._possible):
            self._spin, self._resumed_seconds = None, 0.0
            return
        is_first = not self._spin
        self._spin = self._followed(self._spin, elapsed, seconds, sure, gpus)
        self._possible = self._followed(self._possible, elapsed, seconds, possible, gpus)
        if self._spin and is_first and (resumed := self._resumed_seconds):
            self._spin = self._spin._replace(seconds=resumed, since=elapsed - resumed)
        elif not self._spin or self._spin.seconds < self._resumed_seconds:
            self._resumed_seconds = 0.0
        self._longest = _longer(self._longest, self._spin)
        self._longest_possible = _longer(self._longest_possible, self._possible)

    def _draws_less(self, gpu: Gpu, values: Fields) -> bool:
        """A prefill draws no less than a server's other work, even where nothing else shows it."""
        return _has_dropped(values, self._work[gpu], rule.HANG_POWER_PERCENT)

    def _followed(
        self,
        hang: Hang | None,
        elapsed: float,
        seconds: float,
        spinning: Mapping[Gpu, Fields],
        gpus: Mapping[Gpu, Fields],
    ) -> Hang | None:
        """Returns the hang with this sample added, a new hang, or None if nothing hangs."""
        idle = [gpu for gpu in gpus if gpu not in spinning]
        # While one rank works, for example on an evaluation, it is normal that the others wait.
        if not spinning or not all(_is_idle(gpus[gpu]) for gpu in idle):
            return None
        watts = {gpu: spinning[gpu].get(POWER, math.nan) for gpu in _in_order(spinning)}
        if not hang or not self._is_flat(hang.watts, watts):
            work_watts = sum(self._work[gpu].watts for gpu in watts) / len(watts)
            hang = Hang(0, elapsed - seconds, watts, work_watts, (), {})
        if not math.isnan(hang.work_watts):  # then a GPU that has never worked is only a spare
            idle = [gpu for gpu in idle if self._work[gpu].seconds] + self._left(spinning, gpus)
        weight = seconds / (hang.seconds + seconds) if seconds else 0
        return hang._replace(
            seconds=hang.seconds + seconds,
            watts={gpu: mean + weight * (watts[gpu] - mean) for gpu, mean in hang.watts.items()},
            idle=tuple(_in_order(idle)),
            ranks={gpu: int(each["job_rank"]) for gpu, each in gpus.items() if "job_rank" in each},
        )

    def _left(self, spinning: Iterable[Gpu], held: Container[Gpu]) -> list[Gpu]:
        """A rank that has died holds its GPU no longer, and the others still wait for it."""
        stopped = max(self._work[gpu].until for gpu in spinning)
        return [
            gpu
            for gpu, work in self._work.items()
            if gpu not in held
            and work.seconds
            and abs(work.until - stopped) <= rule.HANG_LEFT_SECONDS
        ]

    def _is_flat(self, means: Mapping[Gpu, float], now: Mapping[Gpu, float]) -> bool:
        def has_moved(gpu: Gpu) -> bool:
            level = max(means[gpu], self._work[gpu].watts / 2)  # the first if the second is NaN
            return abs(now[gpu] - means[gpu]) > level * rule.HANG_FLAT_PERCENT / 100

        return means.keys() == now.keys() and not any(map(has_moved, now))


def _in_order(gpus: Iterable[Gpu]) -> list[Gpu]:
    return sorted(gpus, key=lambda gpu: (gpu.id.host or "", gpu.index))


def _is_quiet(values: Fields) -> bool:
    """Returns whether the job ran a kernel all the time, and nothing shows that it did work."""
    return bool(
        values.get(USE, 0) >= rule.HANG_BUSY_PERCENT
        and values.get(MEMORY_USE, 0) <= rule.HANG_MEMORY_PERCENT
        and values.get(TENSOR, 0) < rule.HANG_TENSOR_PERCENT
        # Heat lowers the power of real work too, and another user's kernel is not the job's.
        and not any(map(values.get, ("is_hot", "is_braked", "is_shared", "is_idle")))
    )


def _has_failed_reading(values: Fields | None) -> bool:
    """Returns whether a reading is missing, and the others still fit a spinning GPU."""
    return values is not None and not values.keys() >= _NEEDED and _is_quiet({USE: 100} | values)


def _spins(values: Fields, work: _OwnWork) -> bool | None:
    """Returns whether a quiet GPU spins, or None if its readings cannot tell."""
    if POWER not in values:
        return None if values[USE] >= rule.HANG_DOUBT_BUSY_PERCENT else False
    of_limit = 100 * values[POWER] / (values.get("power_limit_watts") or math.nan)
    if of_limit >= AT_LIMIT_PERCENT:  # the limit may have been lowered
        return False
    has_dropped = _has_dropped(values, work, rule.HANG_POWER_PERCENT)
    is_low = of_limit < rule.HANG_LIMIT_PERCENT
    if MEMORY_USE not in values:  # a light evaluation looks the same
        return None if has_dropped or is_low else False
    if has_dropped and (
        work.had_traffic or _has_dropped(values, work, rule.HANG_QUIET_POWER_PERCENT)
    ):
        return True
    # A job that hangs in its first collective has no work to be compared with.
    if is_low and round(values[MEMORY_USE]) == 0:
        return True
    if math.isnan(of_limit):
        return None if has_dropped or not work.had_traffic else False
    return None if has_dropped or of_limit < rule.HANG_DOUBT_LIMIT_PERCENT else False


def _has_dropped(values: Fields, work: _OwnWork, percent: float) -> bool:
    return bool(values.get(POWER, math.nan) < work.watts * percent / 100)


def _is_idle(values: Fields) -> bool:
    return bool(values.get("is_idle") or values.get(USE, math.nan) < rule.HANG_IDLE_PERCENT)


def _longer(longest: Hang | None, hang: Hang | None) -> Hang | None:
    return hang if hang and (not longest or hang.seconds >= longest.seconds) else longest
