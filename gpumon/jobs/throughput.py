"""The work that a job did for its time and energy: training steps, or a server's tokens."""

from typing import NamedTuple

MILLION = 1_000_000


class Slowdown(NamedTuple):
    """How long a usual step took early in a training, and at its end."""

    early_seconds: float
    late_seconds: float


class GpuUse(NamedTuple):
    """A run's share of its GPUs of one model, in the form that `Rates.cost` takes."""

    seconds: float
    joules: float | None
    model: str | None


class Throughput(NamedTuple):
    """None means unknown.

    The rates in time leave out the start of the job, before its work began. `joules` and `cost`
    leave out nothing: they are the job's share over all the time in which the work was counted.
    """

    steps: int | None = None
    samples: int | None = None
    tokens: int | None = None  # of a server: those that it generated
    prompt_tokens: int | None = None  # only of a server
    seconds_per_step: float | None = None
    samples_per_second: float | None = None
    tokens_per_second: float | None = None
    joules: float | None = None
    cost: float | None = None
    slowdown: Slowdown | None = None
    start_time: float = 0.0  # the Unix time from which the rates count
    seconds: float = 0.0  # from then to the end of the last step
    ranks: int = 1  # the processes that marked steps at the same time
    world_size: int = 1  # the ranks of the whole training, on all hosts
    left_out_samples: int = 0  # how many of the given counts are not in the sum
    left_out_tokens: int = 0
    uses: tuple[GpuUse, ...] = ()  # empty if the energy of the counted work is not known
    runs: int = 1  # 0 if a daemon has counted the tokens

    @property
    def has_parallel_trainings(self) -> bool:
        """Separate trainings worked at the same time, so there is no one number of steps."""
        return self.ranks > 1 and not self.steps

    @property
    def is_training(self) -> bool:
        return bool(self.steps) or self.has_parallel_trainings

    @property
    def joules_per_step(self) -> float | None:
        return _for_each(self.joules, self.steps)

    @property
    def cost_per_step(self) -> float | None:
        return _for_each(self.cost, self.steps)

    @property
    def joules_per_token(self) -> float | None:
        return _for_each(self.joules, self.tokens)

    @property
    def cost_per_million_tokens(self) -> float | None:
        return _for_each(self.cost, self.tokens and self.tokens / MILLION)


def _for_each(amount: float | None, count: float | None) -> float | None:
    return amount / count if amount is not None and count else None
