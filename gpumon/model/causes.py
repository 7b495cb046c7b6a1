"""The causes of GPU time. Each booked second has exactly one."""

from collections.abc import Iterable
from enum import Enum

from gpumon.model.errors import UsageError
from gpumon.model.points import printable


class Cause(str, Enum):
    """The codes in JSON, CSV and `--where cause=CODE`, in the order in which they are shown."""

    AT_WORK = "at_work"
    WAITING_FOR_INPUT = "waiting_for_input"
    HUNG = "hung"
    HELD_BUT_IDLE = "held_but_idle"
    FAILED = "failed"
    UNHELD = "unheld"
    OUT_OF_SERVICE = "out_of_service"
    NOT_KNOWN = "not_known"

    @property
    def words(self) -> str:
        is_failed = self is Cause.FAILED
        return "spent on a job that failed" if is_failed else self.value.replace("_", " ")

    @property
    def heading(self) -> str:
        return self.words.capitalize()


# The causes that count as waste.
WASTES = (Cause.WAITING_FOR_INPUT, Cause.HUNG, Cause.HELD_BUT_IDLE, Cause.FAILED)


def parse_causes(texts: Iterable[str]) -> set[Cause]:
    """Takes the values of `--where cause=`. Each is one or more codes, or a cause's own words."""
    known = {name: cause for cause in Cause for name in (cause.value, _as_code(cause.words))}
    names = [_as_code(name) for text in texts for name in text.split(",")]
    if unknown := [name for name in names if name not in known]:
        raise UsageError(
            f"--where cause: there is no cause {printable(unknown[0])!r}. Give one of:"
            f" {', '.join(cause.value for cause in Cause)}."
        )
    return {known[name] for name in names}


def _as_code(text: str) -> str:
    return "_".join(text.lower().replace("-", " ").split())
