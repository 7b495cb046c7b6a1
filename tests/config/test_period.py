import time

import pytest

from gpumon.config.periods import parse_period
from gpumon.model.errors import UsageError
from gpumon.model.periods import Period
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
