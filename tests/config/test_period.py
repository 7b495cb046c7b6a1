import time
from datetime import date
from typing import get_args

import pytest

from gpumon.config.periods import parse_period, parse_whole_period
from gpumon.model.calendar import CalendarPeriod, Unit, local_day
from gpumon.model.errors import UsageError
from gpumon.model.periods import Period
from gpumon.views.period_text import period_text
from tests.stores import at

NOW = at(10 * 86_400 + 1800)  # 11 January, 02:30 in the zone below


@pytest.fixture(autouse=True)
def two_hours_east():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("since", "start_ns"),
    [
        (None, at(9 * 86_400 + 1800)),
        ("90m", at(10 * 86_400 - 3600)),
        (" 1W ", at(3 * 86_400 + 1800)),
        ("2026-01-01", at(-7200)),
        ("2026-01-01 02:00", at(0)),
        ("2026-01-01t00:00:05z", at(5)),
        ("2026-01-01T01:00+01:00", at(0)),
        ("today", at(10 * 86_400 - 7200)),
        ("Yesterday", at(9 * 86_400 - 7200)),
        ("2026-01", at(-7200)),
        ("Last  month", at(-31 * 86_400 - 7200)),
        ("this week", at(4 * 86_400 - 7200)),
        ("friday", at(8 * 86_400 - 7200)),
        ("sun", at(10 * 86_400 - 7200)),
        ("last sunday", at(3 * 86_400 - 7200)),
        ("5000w", 0),
    ],
)
def test_since(since, start_ns):
    assert parse_period(since, None, NOW) == Period(start_ns, NOW)


def test_until_moves_the_default_start_and_stops_at_now():
    assert parse_period(None, "2026-01-02T02:00", NOW) == Period(at(0), at(86_400))
    assert parse_period("1h", "2999-01-01", NOW).end_ns == NOW


@pytest.mark.parametrize("text", ["", "soon", "-1d", "2026", "20260101", "2026-13-01", "1/2/2026"])
def test_what_is_unclear_is_refused(text):
    with pytest.raises(UsageError, match=r"--since: .* neither a duration nor a date"):
        parse_period(text, None, NOW)


@pytest.mark.parametrize(("since", "until"), [("1h", "2h"), ("2999-01-01", None), ("now", None)])
def test_an_empty_period_is_refused(since, until):
    with pytest.raises(UsageError, match="The period is empty"):
        parse_period(since, until, NOW)


@pytest.mark.parametrize(
    ("text", "first_day", "next_day", "before"),
    [
        ("yesterday", "2026-01-10", "2026-01-11", "2026-01-09"),
        ("Monday", "2026-01-05", "2026-01-06", "2026-01-04"),
        ("2025-11-30", "2025-11-30", "2025-12-01", "2025-11-29"),
        ("last week", "2025-12-29", "2026-01-05", "2025-W52"),
        ("2026-w1", "2025-12-29", "2026-01-05", "2025-W52"),
        ("2020-W53", "2020-12-28", "2021-01-04", "2020-W52"),
        (" Last_Month", "2025-12-01", "2026-01-01", "2025-11"),
        ("2024-2", "2024-02-01", "2024-03-01", "2024-01"),
        ("November", "2025-11-01", "2025-12-01", "2025-10"),
        ("jan 2025", "2025-01-01", "2025-02-01", "2024-12"),
        ("last quarter", "2025-10-01", "2026-01-01", "2025-Q3"),
        ("2025-Q1", "2025-01-01", "2025-04-01", "2024-Q4"),
        ("2025", "2025-01-01", "2026-01-01", "2024"),
    ],
)
def test_a_whole_period(text, first_day, next_day, before):
    assert parse_period(None, None, NOW, text) == parse_period(first_day, next_day, NOW)
    assert parse_whole_period(text, NOW).before().code == before


def test_an_open_period_ends_now():
    assert parse_period(None, None, NOW, "this month") == Period(at(-7200), NOW)
    assert parse_whole_period("this month", NOW).period.end_ns == at(31 * 86_400 - 7200)


@pytest.mark.parametrize(
    ("text", "since", "cause"),
    [
        *((text, None, "is not a whole day") for text in ("", "7d", "1/2/2026", "2026-01-01T10")),
        *((text, None, "not in the calendar") for text in ("2025-02-29", "2025-W53", "2025-Q5")),
        *((text, None, "not in the years") for text in ("0001", "9999")),
        ("2026-02", None, "February 2026 has not begun"),
        ("2025", "7d", "Leave out --since"),
    ],
)
def test_a_wrong_whole_period_is_refused(text, since, cause):
    with pytest.raises(UsageError, match=f"--period.*{cause}"):
        parse_period(since, None, NOW, text)


@pytest.mark.parametrize("zone", ["America/Santiago", "America/Havana", "Australia/Lord_Howe"])
@pytest.mark.parametrize("unit", get_args(Unit))
def test_periods_adjoin_and_their_codes_name_them(monkeypatch, zone, unit):
    """In two of these zones the clocks change at midnight, and in one by half an hour."""
    monkeypatch.setenv("TZ", zone)
    time.tzset()
    current = CalendarPeriod.containing(unit, date(2023, 12, 31))
    while current.first_day.year < 2027:
        start_ns, end_ns = current.period
        assert local_day(start_ns - 1) < local_day(start_ns) == current.first_day
        assert CalendarPeriod.containing(unit, local_day(end_ns - 1)) == current
        assert parse_whole_period(current.code, NOW) == current == current.after().before()
        current = current.after()


@pytest.mark.parametrize(
    ("since", "until", "text"),
    [
        ("2025-11", "2025-11-30", "1 to 29 November 2025 inclusive (29 days, EET)"),
        ("2025-10-27", "2025-11-03", "27 October to 2 November 2025 inclusive (7 days, EET)"),
        ("last week", "monday", "29 December 2025 to 4 January 2026 inclusive (7 days, EET)"),
        ("yesterday", "today", "all of 10 January 2026 (EET)"),
        ("last month", None, "from the start of 1 December 2025 to 11 January 2026 at 02:30 (EET)"),
        ("2d", "today", "from 9 January 2026 at 02:30 to the end of 10 January 2026 (EET)"),
        ("3h", "today", "10 January 2026, from 23:30 to midnight (EET)"),
        ("90s", None, "11 January 2026, from 02:28:30 to 02:30:00 (EET)"),
    ],
)
def test_a_heading_says_which_days_are_included(since, until, text):
    assert period_text(parse_period(since, until, NOW)) == text
