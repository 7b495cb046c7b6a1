"""Sends the budgets' messages and the weekly digest, for the daemon and for `serve`.

A child process reads the store for each check, so that the memory is given back afterwards.
"""

import contextlib
import pickle
import subprocess
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from gpumon.alerts.notices import Notice, NoticeSender
from gpumon.config.settings import Settings
from gpumon.daemon.children import settings_for_child, start_module
from gpumon.model.calendar import CalendarPeriod, local_day
from gpumon.model.errors import WarnOnce
from gpumon.model.periods import SECOND, epoch_seconds
from gpumon.model.points import Point
from gpumon.sampling.sampler import Output, Tick

# The pause doubles after each check. The first ones are short, since the store may not be up yet.
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 30.0, 900.0
CHECK_TIMEOUT_SECONDS = 900.0
DIGEST_HOUR = 8  # on Monday, in local time


class Request(NamedTuple):
    """What the child process is asked."""

    settings: Settings
    now_ns: int
    week: CalendarPeriod | None  # the week whose digest is due, and has not been sent
    is_daemon: bool


class Answer(NamedTuple):
    notices: list[Notice]
    problems: list[str]
    other_sender: str | None = None  # the host whose daemon sends for this store


class Notices(Output):
    """Checks from a thread of its own. It is an output only so that the daemon closes it."""

    def __init__(self, settings: Settings, is_daemon: bool) -> None:
        self._settings = settings_for_child(settings, is_daemon)
        self._is_daemon, self._is_closed = is_daemon, False
        self._child: subprocess.Popen[bytes] | None = None
        self._problem, self._standby = WarnOnce(), WarnOnce()
        self._sender = NoticeSender(settings, self._find, FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS)

    def write(self, tick: Tick, points: list[Point]) -> None:
        """Does nothing: the child reads the points from the store."""

    def close(self) -> None:
        self._is_closed = True
        if child := self._child:
            child.kill()
        self._sender.close()

    def _find(self, sent: Collection[str], now_ns: int) -> list[Notice]:
        week = due_week(now_ns) if self._settings.weekly_digest else None
        week = week if week and digest_key(week) not in sent else None
        if not (week or self._settings.budgets):
            return []
        answer = self._ask(Request(self._settings, now_ns, week, self._is_daemon))
        if self._is_closed:
            return []
        self._log(answer)
        return answer.notices

    def _ask(self, request: Request) -> Answer:
        self._child = child = start_module("gpumon.daemon.notice_search", subprocess.PIPE)
        output, errors = b"", b"It took too long."
        with child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, errors = child.communicate(pickle.dumps(request), CHECK_TIMEOUT_SECONDS)
            child.kill()
        if child.returncode == 0:
            answer: Answer = pickle.loads(output)
            return answer
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        return Answer([], [f"The check ended with status {child.returncode}. {last_line}".strip()])

    def _log(self, answer: Answer) -> None:
        for problem in answer.problems:
            self._problem.begin(f"Budget messages or the digest must wait. {problem}", problem)
        if answer.problems:
            return
        self._problem.end("The check for budget messages and the digest works again.")
        if answer.other_sender:
            self._standby.begin(
                f"Of the daemons that share this store, only that of {answer.other_sender} sends"
                " budget messages and the digest. Give it the same settings, or use gpumon serve.",
                answer.other_sender,
            )
        else:
            self._standby.end("This daemon now sends the budget messages and the digest.")


def due_week(now_ns: int) -> CalendarPeriod | None:
    """Returns last week, from Monday morning on."""
    week = CalendarPeriod.containing("week", local_day(now_ns)).before()
    return week if now_ns >= digest_time_ns(week) else None


def digest_time_ns(week: CalendarPeriod) -> int:
    monday = datetime.fromordinal(week.after().first_day.toordinal())
    return round(epoch_seconds(monday.replace(hour=DIGEST_HOUR))) * SECOND


def digest_key(week: CalendarPeriod) -> str:
    return f"digest {week.code}"
