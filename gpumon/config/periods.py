"""Parses the period that --period, or --since and --until, give."""

import contextlib
import re
from datetime import date, datetime, time, timedelta

from gpumon.config import parsing
from gpumon.config.typed_times import (
    MONTH_NUMBERS,
    WEEKDAY_NUMBERS,
    split_clock,
    time_ago,
    typed_period,
)
from gpumon.model.calendar import CalendarPeriod, Unit, day_start_ns, local_day
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, SECOND, Period, epoch_seconds

MAX_LENGTH = 60
YEARS = range(1970, 2262)  # a stored time is a 64-bit number of nanoseconds since 1970


def parse_period(
    since: str | None, until: str | None, now_ns: int, whole: str | None = None
) -> Period:
    """Returns the period, which ends now at the latest. The default is 24 hours before `until`.

    `whole` is the text of --period.
    """
    if whole is not None:
        if since is not None or until is not None:
            raise UsageError(
                "--period gives both ends. Leave out --since and --until, or --period."
            )
        start_ns, end_ns = (named := parse_whole_period(whole, now_ns)).period
        if start_ns >= now_ns:
            raise UsageError(f"--period: {named} has not begun yet. Give an earlier period.")
        return Period(max(0, start_ns), min(now_ns, end_ns))
    end_ns = now_ns if until is None else min(now_ns, _parse_time_ns("--until", until, now_ns))
    start_ns = end_ns - DAY if since is None else _parse_time_ns("--since", since, now_ns)
    period = Period(max(0, start_ns), max(0, end_ns))
    if period.seconds <= 0:
        raise UsageError(
            f"The period is empty: it would run from {period}. Give an earlier --since;"
            " a duration counts back from now, and a day or time means the latest one."
        )
    return period


def parse_whole_period(text: str, now_ns: int, name: str = "--period") -> CalendarPeriod:
    """Returns the day, week, month, quarter or year. It may reach into the future.

    `name` says in a message where the text was given.
    """
    word, today = _plain(name, text), local_day(now_ns)
    try:
        found = _calendar_period(word, today) or typed_period(word, today)
    except ValueError:
        raise UsageError(f"{name}: {text!r} is not in the calendar. Check its numbers.") from None
    if found is None:
        raise UsageError(
            f"{name}: {text!r} is not a whole day, week, month, quarter or year. Write it like"
            " yesterday, 'Dec 28', 'this week', 'last month', november, 2026-11-30, 2026-W45,"
            " 2026-11, 2026-Q4 or 2026."
        )
    if found.first_day.year not in YEARS:
        raise UsageError(f"{name}: {text!r} is not in the years {YEARS[0]} to {YEARS[-1]}.")
    return found


def _plain(option: str, text: str) -> str:
    word = " ".join(text.lower().split())
    if len(word) > MAX_LENGTH:
        raise UsageError(f"{option}: the text is too long. Give at most {MAX_LENGTH} characters.")
    return word


def _parse_time_ns(option: str, text: str, now_ns: int) -> int:
    word = _plain(option, text)
    for read in (_exact_time_ns, _typed_time_ns):
        with contextlib.suppress(ValueError, OverflowError):
            if (time_ns := read(word, now_ns)) is not None:
                return time_ns
    raise UsageError(
        f"{option}: {text!r} is neither a duration nor a date in the past. Write it like 90m,"
        " '3 days ago', 14:00, 'yesterday 9am', 'tuesday 22:00', 'Dec 28', 'last month' or"
        " 2026-05-01T14:30."
    )


def _exact_time_ns(word: str, now_ns: int) -> int | None:
    if word == "now":
        return now_ns
    if day := _named_day(word, local_day(now_ns)):
        return day_start_ns(day)
    if re.match(r"\d{4}-\d\d-\d\d", word):
        moment = datetime.fromisoformat(word.upper().replace("Z", "+00:00"))
        return round(epoch_seconds(moment) * 1e6) * 1000
    if re.fullmatch(r"\d{4,}", word):  # this could also be a year or a date
        return None
    return now_ns - round(parsing.duration(word) * SECOND)


def _typed_time_ns(word: str, now_ns: int) -> int | None:
    today = local_day(now_ns)
    if word == "midnight":
        return day_start_ns(today)
    if day_and_clock := split_clock(word):
        return _clock_time_ns(*day_and_clock, now_ns)
    if (ago := time_ago(word, today)) is not None:
        return now_ns - round(ago.total_seconds()) * SECOND
    named = typed_period(word, today)
    return named and day_start_ns(named.first_day)


def _clock_time_ns(day_text: str, clock: time, now_ns: int) -> int | None:
    """A time alone, or with a weekday, means the last time that the clock showed it."""
    today = local_day(now_ns)
    named = _calendar_period(day_text or "today", today) or typed_period(day_text, today)
    if not named or named.unit != "day":
        return None
    moment = datetime.combine(named.first_day, clock)
    if epoch_seconds(moment) * SECOND > now_ns:
        moment -= timedelta(7 if day_text in WEEKDAY_NUMBERS else 0 if day_text else 1)
    return round(epoch_seconds(moment)) * SECOND


def _named_day(word: str, today: date) -> date | None:
    """Returns the day that a word such as `monday` means. A longer period means its first day."""
    named = None if word.isdigit() else _calendar_period(word, today)
    return named and named.first_day


def _calendar_period(word: str, today: date) -> CalendarPeriod | None:
    """Raises ValueError for a date that does not exist."""
    if found := re.fullmatch(r"(\d{4})[-/ ]?([wq]) ?(\d\d?)", word):
        year, number = int(found[1]), int(found[3])
        if found[2] == "w":
            return CalendarPeriod("week", date.fromisocalendar(year, number, 1))
        return CalendarPeriod("quarter", date(year, 3 * number - 2, 1))
    if found := re.fullmatch(r"(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?))?)?", word):
        unit: Unit = "day" if found[3] else "month" if found[2] else "year"
        return CalendarPeriod(unit, date(int(found[1]), int(found[2] or 1), int(found[3] or 1)))
    word = re.sub("[-_]", " ", word)
    if (found := re.fullmatch(r"([a-z]+) ?(\d{4})?", word)) and found[1] in MONTH_NUMBERS:
        month = MONTH_NUMBERS[found[1]]
        year = int(found[2] or today.year - (month > today.month))
        return CalendarPeriod("month", date(year, month, 1))
    return _periods_by_name(today).get(word)


def _periods_by_name(today: date) -> dict[str, CalendarPeriod]:
    periods = {"today": CalendarPeriod("day", today)}
    periods["yesterday"] = periods["today"].before()
    for unit in ("week", "month", "quarter", "year"):
        periods[f"this {unit}"] = current = CalendarPeriod.containing(unit, today)
        periods[f"last {unit}"] = current.before()
    for name, number in WEEKDAY_NUMBERS.items():
        days_ago = (today.weekday() - number) % 7
        periods[name] = CalendarPeriod("day", today - timedelta(days_ago))
        periods[f"last {name}"] = CalendarPeriod("day", today - timedelta(days_ago or 7))
    return periods
