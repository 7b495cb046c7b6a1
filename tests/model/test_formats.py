import contextvars
from zoneinfo import ZoneInfo

import pytest

from gpumon.config.periods import parse_period
from gpumon.model.formats import GIB, UNKNOWN, gib, gib_of_total
from gpumon.model.periods import Period, url_time, viewer_zone
from tests.stores import at


@pytest.mark.parametrize(
    ("used", "total", "text"),
    [
        (8.5 * GIB, 80 * GIB, " 8.5/80"),
        (0, 24 * GIB, " 0.0/24"),
        (None, 80 * GIB, UNKNOWN),
        (GIB, None, UNKNOWN),
    ],
)
def test_unknown_memory_is_never_shown_as_zero(used, total, text):
    assert gib_of_total(used, total) == text


def test_gib_takes_a_number_of_decimals():
    assert [gib(1.25 * GIB, decimals) for decimals in (0, 2)] == ["1", "1.25"]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (599, "2026-01-01 09:00:00 to 2026-01-01 09:09:59 JST"),
        (600, "2026-01-01 09:00 to 2026-01-01 09:10 JST"),
    ],
)
def test_a_period_is_shown_in_the_viewers_zone_and_with_seconds_if_short(seconds, text):
    context = contextvars.copy_context()
    context.run(viewer_zone.set, ZoneInfo("Asia/Tokyo"))
    assert context.run(str, Period(at(0), at(seconds))) == text


def test_the_time_in_a_link_is_read_back_as_the_same_time():
    assert parse_period(url_time(at(5)), url_time(at(65)), at(100)) == Period(at(5), at(65))
