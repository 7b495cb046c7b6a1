"""Parses the period that --since and --until give."""

import re
from datetime import date, datetime, timedelta

from gpumon.config import parsing
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, SECOND, Period, epoch_seconds, local_datetime

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def parse_period(since: str | None, until: str | None, now_ns: int) -> Period:
    """Returns the period, which ends now at the latest. The default is 24 hours before `until`."""
    end_ns = now_ns if until is None else min(now_ns, _parse_time_ns("--until", until, now_ns))
    start_ns = end_ns - DAY if since is None else _parse_time_ns("--since", since, now_ns)
    period = Period(max(0, start_ns), max(0, end_ns))
    if period.seconds <= 0:
        raise UsageError(
            f"The period is empty: it would run from {period}. Give an earlier --since;"
            " a duration counts back from now."
        )
    return period


def _parse_time_ns(option: str, text: str, now_ns: int) -> int:
    word = " ".join(text.lower().split())
    if word == "now":
        return now_ns
    try:
        if day := _named_day(word, local_datetime(now_ns // SECOND).date()):
            return round(epoch_seconds(datetime.fromordinal(day.toordinal()))) * SECOND
        if re.match(r"\d{4}-\d\d-\d\d", word):
            moment = datetime.fromisoformat(word.upper().replace("Z", "+00:00"))
            return round(epoch_seconds(moment) * 1e6) * 1000
        if not re.fullmatch(r"\d{4,}", word):  # this could also be a year or a date
            return now_ns - round(parsing.duration(word) * SECOND)
    except (ValueError, OverflowError):
        pass
    raise UsageError(
        f"{option}: {text!r} is neither a duration nor a date. Write it like 90m, 7d, yesterday,"
        " monday, 'last month', 2026-05, 2026-05-01 or 2026-05-01T14:30."
    )


def _named_day(word: str, today: date) -> date | None:
    """Returns the day that a word such as `monday` means. A longer period means its first day."""
    if month := re.fullmatch(r"(\d{4})-(\d\d?)", word):
        return date(int(month[1]), int(month[2]), 1)
    monday, first_of_month = today - timedelta(today.weekday()), today.replace(day=1)
    days = {
        "today": today,
        "yesterday": today - timedelta(1),
        "this week": monday,
        "last week": monday - timedelta(7),
        "this month": first_of_month,
        "last month": (first_of_month - timedelta(1)).replace(day=1),
        "this year": date(today.year, 1, 1),
        "last year": date(today.year - 1, 1, 1),
    }
    for number, name in enumerate(_WEEKDAYS):
        days_ago = (today.weekday() - number) % 7
        days[name] = days[name[:3]] = today - timedelta(days_ago)
        days[f"last {name}"] = today - timedelta(days_ago or 7)
    return days.get(re.sub("[-_]", " ", word))
