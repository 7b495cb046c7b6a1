"""The causes of GPU time. Each booked second has exactly one."""

from enum import Enum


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


# The causes for which a job held a GPU in vain.
WASTES = (Cause.WAITING_FOR_INPUT, Cause.HUNG, Cause.HELD_BUT_IDLE, Cause.FAILED)
