"""Parses the period that --period, or --since and --until, give."""

import re
from datetime import date, datetime, timedelta

from gpumon.config import parsing
from gpumon.model.calendar import MONTH_NAMES, CalendarPeriod, Unit, day_start_ns, local_day
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, SECOND, Period, epoch_seconds

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH_NUMBERS = {
    name.lower()[:length]: number
    for number, name in enumerate(MONTH_NAMES, 1)
    for length in (3, None)
}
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
            " a duration counts back from now."
        )
    return period


def parse_whole_period(text: str, now_ns: int, name: str = "--period") -> CalendarPeriod:
    """Returns the day, week, month, quarter or year. It may reach into the future.

    `name` says in a message where the text was given.
    """
    try:
        found = _calendar_period(" ".join(text.lower().split()), local_day(now_ns))
    except ValueError:
        raise UsageError(f"{name}: {text!r} is not in the calendar. Check its numbers.") from None
    if found is None:
        raise UsageError(
            f"{name}: {text!r} is not a whole day, week, month, quarter or year. Write it like"
            " yesterday, 'this week', 'last month', 2026-11-30, 2026-W45, 2026-11, 2026-Q4 or 2026."
        )
    if found.first_day.year not in YEARS:
        raise UsageError(f"{name}: {text!r} is not in the years {YEARS[0]} to {YEARS[-1]}.")
    return found


def _parse_time_ns(option: str, text: str, now_ns: int) -> int:
    word = " ".join(text.lower().split())
    if word == "now":
        return now_ns
    try:
        if day := _named_day(word, local_day(now_ns)):
            return day_start_ns(day)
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
    if (found := re.fullmatch(r"([a-z]+) ?(\d{4})?", word)) and found[1] in _MONTH_NUMBERS:
        month = _MONTH_NUMBERS[found[1]]
        year = int(found[2] or today.year - (month > today.month))
        return CalendarPeriod("month", date(year, month, 1))
    return _periods_by_name(today).get(word)


def _periods_by_name(today: date) -> dict[str, CalendarPeriod]:
    periods = {"today": CalendarPeriod("day", today)}
    periods["yesterday"] = periods["today"].before()
    for unit in ("week", "month", "quarter", "year"):
        periods[f"this {unit}"] = current = CalendarPeriod.containing(unit, today)
        periods[f"last {unit}"] = current.before()
    for number, name in enumerate(_WEEKDAYS):
        days_ago = (today.weekday() - number) % 7
        periods[name] = periods[name[:3]] = CalendarPeriod("day", today - timedelta(days_ago))
        periods[f"last {name}"] = CalendarPeriod("day", today - timedelta(days_ago or 7))
    return periods
