"""Reads and checks the request's parameters, which are named like the commands' options."""

import math
import time
from collections.abc import Collection

from flask import request

from gpumon.config.periods import parse_period
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, Period
from gpumon.queries.selection import Selection, parse_selection
from gpumon.web.errors import bad_request

MAX_DAYS = 400
MAX_LENGTH, MAX_VALUES = 300, 50
FILTERS = ("period", "since", "until", "user", "job", "gpus", "hostname", "where")


def texts(name: str) -> list[str]:
    """Returns all values of a parameter. Empty values, which a form also sends, are left out."""
    values = [text for value in request.args.getlist(name) if (text := value.strip())]
    if len(values) > MAX_VALUES or any(len(value) > MAX_LENGTH for value in values):
        raise bad_request(
            f'"{name}" takes at most {MAX_VALUES} values of {MAX_LENGTH} characters each.'
        )
    return values


def text(name: str) -> str | None:
    """Returns the last value of a parameter, or None."""
    return next(reversed(texts(name)), None)


def required(name: str) -> str:
    if (value := text(name)) is None:
        raise bad_request(f'The parameter "{name}" is missing.')
    return value


def choice(name: str, choices: Collection[str]) -> str:
    """Returns the value, which must be one of `choices`. The first choice is the default."""
    if (value := (text(name) or next(iter(choices))).lower()) not in choices:
        raise bad_request(f'"{name}": give one of {", ".join(choices)}.')
    return value


def number(name: str, default: float, maximum: int) -> float:
    try:
        value = float(text(name) or default)
    except ValueError:
        value = math.nan
    if not 0 <= value <= maximum:
        raise bad_request(f'"{name}": give a number from 0 to {maximum:,}.')
    return value


def period() -> Period:
    try:
        requested = parse_period(text("since"), text("until"), time.time_ns(), text("period"))
    except UsageError as error:
        raise bad_request(str(error)) from None
    if requested.end_ns - requested.start_ns > MAX_DAYS * DAY:
        raise bad_request(
            f"A period has at most {MAX_DAYS} days here. For a longer one, use the command line."
        )
    return requested


def selection() -> Selection:
    try:
        return parse_selection(
            texts("user"), text("job"), text("gpus"), text("hostname"), texts("where")
        )
    except UsageError as error:
        raise bad_request(str(error)) from None


def reject_unknown(*known: str) -> None:
    """Rejects any other parameter: ignoring a misspelt filter would give a wrong answer."""
    if unknown := sorted(request.args.keys() - {*known}):
        choices = ", ".join(known) or "none"
        raise bad_request(
            f"There is no parameter {unknown[0][:50]!r}. This route takes: {choices}."
        )
