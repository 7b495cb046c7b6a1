"""The words that releases 0.1 and 0.2 stored where later releases store codes.

This is the only place where gpumon reads its own sentences, and only to open that old data.
Never reword these: the stored data keeps its words.
"""

import re

# How a problem in `health_reason` began, for the problems that a job's findings can also show.
_HEALTH_PROBLEMS = {
    "thermal throttling:": "heat",
    "hardware slowdown:": "slowdown",
    "the driver has lost it:": "down",
    "it does not answer:": "down",
    "Xid of unknown number,": "xid 0",
}


def health_codes_in(reason: str) -> list[str]:
    """Returns a code for each problem in a stored `health_reason`, or "other"."""
    return [_health_code(problem) for problem in reason.split("; ")]


def _health_code(problem: str) -> str:
    if xid := re.match(r"Xid (\d+)[,:]", problem):
        return f"xid {xid[1]}"
    return next(
        (code for text, code in _HEALTH_PROBLEMS.items() if problem.startswith(text)), "other"
    )


def health_reason_in(message: str) -> str:
    """Returns the reason in a stored `health_changed` message: "GPU 0 is faulty: REASON."."""
    return message.partition(": ")[2].rstrip(".")
