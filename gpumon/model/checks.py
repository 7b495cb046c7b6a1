"""One line of `gpumon doctor`."""

from typing import NamedTuple

OK, NOTE, PROBLEM = "ok", "note", "PROBLEM"


class Check(NamedTuple):
    level: str
    text: str
