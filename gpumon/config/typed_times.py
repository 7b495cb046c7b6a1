"""Reads dates and times as people type them: `Dec 28`, `3 days ago`, `9am`.

dateparser finds a date in almost any text, so it gets only the forms that have one meaning.
"""

import re
from datetime import date, datetime, time, timedelta

from gpumon.model.calendar import MONTH_NAMES, WEEKDAY_NAMES, CalendarPeriod, Unit

WEEKDAY_NUMBERS = {"tues": 1, "thur": 3, "thurs": 3} | {
    name[:length].lower(): number
    for number, name in enumerate(WEEKDAY_NAMES)
    for length in (3, None)
}
MONTH_NUMBERS = {"sept": 9} | {
    name.lower()[:length]: number
    for number, name in enumerate(MONTH_NAMES, 1)
    for length in (3, None)
}

_MONTH, _DAY = rf"(?:{'|'.join(MONTH_NUMBERS)})\.?", r"(?:0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?P<weekday>{'|'.join(WEEKDAY_NUMBERS)}),? )?"
    rf"(?P<date>(?:{_MONTH} ?{_DAY}|{_DAY} ?{_MONTH})(?:,? (?:19|2\d)\d\d)?)",
    re.ASCII,
)
_CLOCK = r"(?:at )?(?P<clock>noon|\d\d?(?::\d\d){0,2} ?[ap]m|\d\d?(?::\d\d){1,2})"
_WITH_CLOCK = (rf"(?:(?P<day>.+?),? )??{_CLOCK}", rf"{_CLOCK},? (?:on )?(?P<day>.+)")
_UNIT = "(?:second|sec|minute|min|hour|hr|day|week|month|year)s?|[smhdw]"
_AMOUNT = re.compile(rf"(\d{{1,6}}(?:\.\d{{1,3}})?|an?(?= )) ?({_UNIT})(?![a-z]) ?", re.ASCII)
_SHORT_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_WHOLE_UNITS: tuple[Unit, ...] = ("day", "week", "month", "year")


def split_clock(text: str) -> tuple[str, time] | None:
    """Returns the day's text, which may be empty, and the time of day. Raises ValueError.

    dateparser is not asked: on the first day of a month it puts `14:00` into the wrong month.
    """
    found = next(filter(None, (re.fullmatch(form, text, re.ASCII) for form in _WITH_CLOCK)), None)
    if not found:
        return None
    clock = found["clock"].replace("noon", "12pm")
    hour, minute, second, *_ = *map(int, re.findall(r"\d+", clock)), 0, 0
    if clock.endswith("m"):
        if not 1 <= hour <= 12:
            raise ValueError(clock)
        hour = hour % 12 + 12 * clock.endswith("pm")
    return found["day"] or "", time(hour, minute, second)


def typed_period(text: str, today: date) -> CalendarPeriod | None:
    """Reads `Dec 28` as that day, and `2 weeks ago` as that week. Raises ValueError."""
    if found := _DATE.fullmatch(text):
        day = _parsed(found["date"], today).date()
        if WEEKDAY_NUMBERS.get(found["weekday"], day.weekday()) != day.weekday():
            raise ValueError(text)
        return CalendarPeriod("day", day)
    for unit in _WHOLE_UNITS:
        if re.fullmatch(rf"(\d{{1,3}}|a) {unit}s? ago", text, re.ASCII):
            return CalendarPeriod.containing(unit, _parsed(text, today).date())
    return None


def time_ago(text: str, today: date) -> timedelta | None:
    """Reads `3 days ago`, `2 hours` or `1h30m`. Raises ValueError."""
    text = text.removesuffix(" ago")
    if not text or _AMOUNT.sub("", text):
        return None
    amounts = [(count, _SHORT_UNITS.get(unit, unit)) for count, unit in _AMOUNT.findall(text)]
    is_repeated = len({unit[:2].replace("hr", "ho") for _, unit in amounts}) < len(amounts)
    if is_repeated or any("." in n and unit.startswith(("month", "year")) for n, unit in amounts):
        return None
    return _noon(today) - _parsed(" ".join(map(" ".join, amounts)) + " ago", today)


def _noon(day: date) -> datetime:
    return datetime.combine(day, time(12))


def _parsed(text: str, today: date) -> datetime:
    import dateparser

    # dateparser keeps each set of settings for ever, so these change only once a day.
    # They have no local zone: the caller adds the viewer's.
    settings = {"PREFER_DATES_FROM": "past", "RELATIVE_BASE": _noon(today), "TIMEZONE": "UTC"}
    moment: datetime | None = dateparser.parse(text, languages=["en"], settings=settings)
    if moment is None:
        raise ValueError(text)
    return moment
