"""The process that finds the budgets' messages and writes the digest. See notices.py."""

import contextlib
import os
import pickle
import sys

from gpumon.alerts.messages import Message
from gpumon.alerts.notices import Notice
from gpumon.config.settings import Settings
from gpumon.daemon.notices import Answer, Request, digest_key, digest_time_ns
from gpumon.model.calendar import CalendarPeriod
from gpumon.model.catalogue import AGENT
from gpumon.model.errors import Failure, UsageError
from gpumon.model.periods import DAY, HOUR, Period
from gpumon.queries.budgets import balances_or_problem
from gpumon.queries.digest import read_weekly_digest
from gpumon.queries.presence import CLOCK_SKEW_NS
from gpumon.storage.choice import open_reader
from gpumon.storage.reader import Reader
from gpumon.views.budget_messages import budget_notices
from gpumon.views.digest import digest_message

HANDOVER_NS = DAY  # the next daemon sends once the first has been silent for this long
DIGEST_MEMORY_NS = 30 * DAY


def search(request: Request) -> Answer:
    settings, now_ns, week, is_daemon = request
    answer = Answer([], [])
    try:
        with contextlib.closing(open_reader(settings, period=week and week.period)) as reader:
            if is_daemon and settings.endpoint and (standby := _standby(reader, request)):
                return standby
            if settings.budgets:
                _check_budgets(reader, settings, now_ns, answer)
            if week:
                answer.notices.append(_digest_notice(week, _digest(reader, settings, week)))
    except (Failure, UsageError) as error:
        answer.problems.append(str(error))
    return answer


def _standby(reader: Reader, request: Request) -> Answer | None:
    """Of the daemons that share a server, the first by its host's name sends for all of them."""
    last_day = Period(request.now_ns - HANDOVER_NS, request.now_ns + CLOCK_SKEW_NS)
    agents = reader.newest(AGENT, ["driver_up"], last_day, ["host"])
    seen_ns = {name: agent.time_ns for agent in agents if (name := agent.tag("host"))}
    if (first := min([*seen_ns, own := request.settings.labels.host])) == own:
        return None
    # A digest that the first daemon has had time to send must not come again after a handover.
    week = request.week
    sent = [_digest_notice(week)] if week and seen_ns[first] > digest_time_ns(week) + HOUR else []
    return Answer(sent, [], first)


def _check_budgets(reader: Reader, settings: Settings, now_ns: int, answer: Answer) -> None:
    if balances := balances_or_problem(reader, settings, Period(now_ns - 1, now_ns)):
        link = settings.pages_url and f"{settings.pages_url}usage#budgets"
        answer.notices.extend(budget_notices(balances, link))
        answer.problems.extend(filter(None, [balances.problem]))


def _digest(reader: Reader, settings: Settings, week: CalendarPeriod) -> Message | None:
    digest = read_weekly_digest(reader, settings, week)
    return digest and digest_message(digest, settings.pages_url)


def _digest_notice(week: CalendarPeriod, message: Message | None = None) -> Notice:
    return Notice(digest_key(week), digest_time_ns(week) + DIGEST_MEMORY_NS, message)


if __name__ == "__main__":
    os.nice(19)
    pickle.dump(search(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
