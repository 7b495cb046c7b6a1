"""Periods as people type them. Every case gives its own present and its own time zone."""

import contextlib
import random
import subprocess
import sys
import time
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gpumon.config.periods import parse_period, parse_whole_period
from gpumon.model.errors import UsageError
from gpumon.model.periods import SECOND, viewer_zone

FRIDAY = "2027-01-01 08:00:05"


@pytest.fixture(params=["UTC", "Pacific/Kiritimati", "America/Los_Angeles", "Asia/Kathmandu"])
def zone(request):
    with viewed_in(request.param):
        yield


@contextlib.contextmanager
def viewed_in(name):
    token = viewer_zone.set(ZoneInfo(name))
    yield
    viewer_zone.reset(token)


def ns(text):
    moment = datetime.fromisoformat(text).replace(tzinfo=viewer_zone.get())
    return round(moment.timestamp()) * SECOND


def start(text, now=FRIDAY):
    return parse_period(text, None, ns(now)).start_ns


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("tuesday 22:00", "2026-12-29 22:00"),
        ("10 pm on Tues", "2026-12-29 22:00"),
        ("friday 7am", "2027-01-01 07:00"),
        ("friday 22:00", "2026-12-25 22:00"),
        ("last friday at 7:15", "2026-12-25 07:15"),
        ("Dec 28", "2026-12-28"),
        ("28th December", "2026-12-28"),
        ("Mon, Dec 28 14:00:30", "2026-12-28 14:00:30"),
        ("Dec. 28, 2025, 2:30pm", "2025-12-28 14:30"),
        ("dec28", "2026-12-28"),
        ("jan 1", "2027-01-01"),
        ("jan 2", "2026-01-02"),
        ("sept 3", "2026-09-03"),
        ("feb 29", "2024-02-29"),
        ("yesterday 9am", "2026-12-31 09:00"),
        ("yesterday at noon", "2026-12-31 12:00"),
        ("2026-12-28 9am", "2026-12-28 09:00"),
        ("3 days ago", "2026-12-29 08:00:05"),
        ("3 days ago 14:00", "2026-12-29 14:00"),
        ("an hour ago", "2027-01-01 07:00:05"),
        ("1.5 hours", "2027-01-01 06:30:05"),
        ("1h30m", "2027-01-01 06:30:05"),
        ("2h ago", "2027-01-01 06:00:05"),
        ("2 weeks 3 days ago", "2026-12-15 08:00:05"),
        ("a month ago", "2026-12-01 08:00:05"),
        ("14:00", "2026-12-31 14:00"),
        ("at 8:00", "2027-01-01 08:00"),
        ("12am", "2027-01-01"),
        ("midnight", "2027-01-01"),
        ("12:30 PM", "2026-12-31 12:30"),
    ],
)
def test_a_typed_time_means_the_past(zone, text, meant):
    assert start(text) == ns(meant)


@pytest.mark.parametrize(
    ("now", "text", "meant"),
    [
        ("2027-01-01 00:00:01", "23:59", "2026-12-31 23:59"),
        ("2027-01-01 00:00:01", "jan 1", "2027-01-01"),
        ("2027-01-01 00:00:01", "5 mins ago", "2026-12-31 23:55:01"),
        ("2026-12-31 23:59:59", "0:00", "2026-12-31"),
        ("2026-12-31 23:59:59", "jan 1", "2026-01-01"),
        ("2026-12-31 23:59:59", "dec 31 23:59", "2026-12-31 23:59"),
        ("2028-03-01 09:00", "14:00", "2028-02-29 14:00"),
    ],
)
def test_around_midnight(zone, now, text, meant):
    assert start(text, now) == ns(meant)


def test_hours_are_counted_as_they_passed_when_the_clocks_change():
    with viewed_in("Europe/Berlin"):
        now = "2026-03-29 04:00"
        assert start("3 hours ago", now) == start("3h", now) == ns("2026-03-29 00:00")
        assert start("9am", now) == ns("2026-03-28 09:00")


def test_the_terminal_uses_the_zone_of_the_machine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "XYZ-13")
        time.tzset()
        found = parse_period("Jan 1 00:30", None, ns("2027-01-01 08:00")).start_ns
    time.tzset()
    assert time.gmtime(found // SECOND)[:5] == (2026, 12, 31, 11, 30)


def test_any_day_of_the_last_year_is_found_on_any_day():
    chance = random.Random(1)
    for _ in range(150):
        today = date(2026, 1, 1) + timedelta(chance.randrange(1500))
        today = chance.choice([today, today.replace(day=1)])
        day = today - timedelta(days := chance.choice([0, 1, 364, chance.randrange(365)]))
        for text in (f"{day:%b} {day.day}", f"{day:%a %d %B %Y}", f"{days} days ago"):
            assert parse_whole_period(text, ns(f"{today} 12:00")) == ("day", day), (today, text)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Dec 28", "2026-12-28"),
        ("november", "2026-11"),
        ("3 days ago", "2026-12-29"),
        ("2 weeks ago", "2026-W51"),
        ("2 months ago", "2026-11"),
        ("a year ago", "2026"),
    ],
)
def test_a_typed_whole_period(zone, text, code):
    assert parse_whole_period(text, ns(FRIDAY)).code == code


@pytest.mark.parametrize(
    "text",
    [
        *("1228", "01/02", "1.2.2026", "12-28", "28th", "gpu 3", "node7", "a", "ago", "3 ago"),
        *("dec 32", "dec 0", "feb 30", "feb 29 2026", "dec 28 25", "tuesday dec 28", "dec 28 0001"),
        *("yesterday 9", "25:00", "13pm", "9:60", "14:00 15:00", "last week 14:00", "14:00 EST"),
        *("tomorrow", "tomorrow 9am", "in 3 days", "next monday", "-3 days ago", "3 dogs ago"),
        *("1h 2h", "1.5 months ago", "999999 years ago", "٣ days ago", "3 days ago " * 9999),
    ],
    ids=lambda text: text[:20],
)
def test_what_would_be_a_guess_is_refused(text):
    for name, arguments in (("since", (text, None)), ("until", (None, text))):
        with pytest.raises(UsageError, match=f"--{name}: .{{,250}}$"):
            parse_period(*arguments, ns(FRIDAY))
    with pytest.raises(UsageError, match="--period: "):
        parse_period(None, None, ns(FRIDAY), text)


@pytest.mark.parametrize("text", ["today 22:00", "jan 1 22:00", "Dec 28 2027"])
def test_a_start_in_the_future_is_refused(text):
    with pytest.raises(UsageError, match="The period is empty"):
        start(text)


@pytest.mark.parametrize("text", ["14:00", "yesterday 9am", "3 hours ago", "Dec 28 2027"])
def test_a_moment_or_a_future_day_is_no_whole_period(text):
    with pytest.raises(UsageError, match="--period: "):
        parse_period(None, None, ns(FRIDAY), text)


def test_dateparser_is_loaded_only_for_the_forms_that_need_it():
    code = (
        "import sys, time; from gpumon.config.periods import parse_period\n"
        "for text in ('7d', 'monday', '2020-05-01', '14:00', '3 days ago'):\n"
        "    parse_period(text, None, time.time_ns()); print('dateparser' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == [*["False"] * 4, "True"]
