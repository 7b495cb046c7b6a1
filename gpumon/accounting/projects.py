"""The file of `--projects`: which project each user works for, and on which days."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gpumon.config.sheets import FIRST_DAY_NAMES, LAST_DAY_NAMES, Column, Kind, Row, read_sheet
from gpumon.model.calendar import day_start_ns
from gpumon.model.periods import Period
from gpumon.model.points import printable

_COLUMNS = (
    Column("user", ("users", "user name", "login", "login name", "member"), is_required=True),
    Column("project", ("projects", "project name", "grant"), is_required=True),
    Column("from", FIRST_DAY_NAMES, Kind.DAY),
    Column("until", LAST_DAY_NAMES, Kind.DAY),
)
# A store's times end in 2262. People write 9999-12-31 for a line that has no end.
_EARLIEST, _LATEST = date(1970, 1, 3), date(2200, 1, 1)


class Assignment(NamedTuple):
    period: Period
    project: str | None


class Projects(NamedTuple):
    by_user: Mapping[str, Sequence[Assignment]] = {}  # by `_folded` name

    def of(self, user: str | None, time_ns: int) -> str | None:
        for (start_ns, end_ns), project in self.by_user.get(_folded(user or ""), ()):
            if start_ns <= time_ns < end_ns:
                return project
        return None

    def changes(self, period: Period, user: str | None = None) -> list[int]:
        """Returns the times inside the period at which a line begins or ends."""
        lines = self.by_user.values() if user is None else [self.by_user.get(_folded(user), ())]
        times = {time_ns for own in lines for each in own for time_ns in each.period}
        return sorted(t for t in times if period.start_ns < t < period.end_ns)


NO_PROJECTS = Projects()


class _Line(NamedTuple):
    first_day: date
    last_day: date
    row: Row


def read_projects(path: Path | None) -> Projects:
    """Raises UsageError for a bad file."""
    if path is None:
        return NO_PROJECTS
    lines, spellings = defaultdict(list), dict[str, str]()
    for row in read_sheet(path, _COLUMNS):
        lines[_user(row)].append(_line(row))
        spellings.setdefault(_folded(row.text("project")), printable(row.text("project")))

    def assignment(line: _Line) -> Assignment:
        days = (line.first_day, line.last_day + timedelta(1))
        project = spellings[_folded(line.row.text("project"))]
        return Assignment(Period(*map(day_start_ns, days)), project or None)

    return Projects({user: [*map(assignment, _in_a_row(own))] for user, own in lines.items()})


def _user(row: Row) -> str:
    if not (user := row.text("user")):
        raise row.error("it has no user. Write the login name, or remove the line.")
    if "," in user or ";" in user:
        raise row.error(f"{user!r} is not one login name. Give each user a line.")
    return _folded(user)


def _folded(name: str) -> str:
    """Returns what all ways to type a name share."""
    return unicodedata.normalize("NFKC", name).lower()


def _line(row: Row) -> _Line:
    first, last = row.day("from") or date.min, row.last_day("until") or date.max
    if last < first:
        raise row.error(f"it ends on {last}, before it begins on {first}. Correct a date.")
    return _Line(min(max(first, _EARLIEST), _LATEST), min(last, _LATEST), row)


def _in_a_row(lines: list[_Line]) -> list[_Line]:
    """Sorts one user's lines. In a file with no last days, each ends where the next begins."""
    lines = sorted(lines, key=lambda line: line.first_day)
    for index, (line, later) in enumerate(pairwise(lines)):
        if not line.row.has("until") and line.first_day < later.first_day:
            lines[index] = line._replace(last_day=later.first_day - timedelta(1))
        elif line.last_day >= later.first_day:
            upper, lower = sorted((line.row, later.row), key=lambda row: row.line)
            raise lower.error(
                f"its days overlap with those of line {upper.line}, which is also for"
                f" {lower.text('user')!r}. A user has one project at a time, and the day under"
                " 'until' is included. Give one line an earlier last day, or remove it."
            )
    return lines
