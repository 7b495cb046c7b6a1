"""Reads and checks the request's parameters, which are named like the commands' options."""

import math
import time
from collections.abc import Collection
from typing import TypeVar

from flask import request

from gpumon.config.periods import parse_period
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, Period
from gpumon.queries.selection import Selection, parse_selection
from gpumon.views.html import navigation
from gpumon.web.errors import bad_request

MAX_LENGTH, MAX_VALUES = 300, 50
DEFAULT_ROWS, MAX_ROWS, MAX_DAYS = 100, navigation.MAX_ROWS, navigation.MAX_DAYS
PERIOD = ("period", "since", "until")
BOARD_FILTERS = ("gpus", "hostname", "where")
FILTERS = (*PERIOD, "user", "project", "job", *BOARD_FILTERS)
USAGE = (*FILTERS, "by", "every", "rows")

Choice = TypeVar("Choice", bound=str)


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
    return optional_choice(name, choices) or next(iter(choices))


def optional_choice(name: str, choices: Collection[Choice]) -> Choice | None:
    given = text(name)
    found = next((each for each in choices if given and given.lower() == each), None)
    if given and not found:
        raise bad_request(f'"{name}": give one of {", ".join(choices)}.')
    return found


def number(name: str, default: float, maximum: int) -> float:
    try:
        value = float(text(name) or default)
    except ValueError:
        value = math.nan
    if not 0 <= value <= maximum:
        raise bad_request(f'"{name}": give a number from 0 to {maximum:,}.')
    return value


def row_limit() -> int:
    return max(1, round(number("rows", DEFAULT_ROWS, MAX_ROWS)))


def now_ns() -> int:
    """Returns the time from which a period is counted. A page gives its own to its CSV file."""
    given, present_ns = text("as_of"), time.time_ns()
    if given and not (given.isascii() and given.isdigit() and int(given) <= present_ns):
        raise bad_request('"as_of": give a past time in nanoseconds since 1970.')
    return int(given or present_ns)


def period(time_ns: int | None = None, default_since: str | None = None) -> Period:
    since = text("since") if any(map(text, PERIOD)) else default_since
    try:
        requested = parse_period(since, text("until"), time_ns or now_ns(), text("period"))
    except UsageError as error:
        raise bad_request(str(error)) from None
    if requested.end_ns - requested.start_ns > MAX_DAYS * DAY:
        raise bad_request(
            f"A period has at most {MAX_DAYS} days here. For a longer one, use the command line."
        )
    return requested


def selection() -> Selection:
    where = [*texts("where"), *(f"{tag}={v}" for tag in ("project", "account") for v in texts(tag))]
    try:
        return parse_selection(texts("user"), text("job"), text("gpus"), text("hostname"), where)
    except UsageError as error:
        raise bad_request(str(error)) from None


def reject_unknown(*known: str) -> None:
    """Rejects any other parameter: ignoring a misspelt filter would give a wrong answer."""
    if unknown := sorted(request.args.keys() - {*known}):
        choices = ", ".join(known) or "none"
        what = "a tag" if "account" in known else "an account or a tag"
        hint = f" To filter by {what}, write where=NAME=VALUE." * ("where" in known)
        raise bad_request(
            f"There is no parameter {unknown[0][:50]!r}. This address takes: {choices}.{hint}"
        )
