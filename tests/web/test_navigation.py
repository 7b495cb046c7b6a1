"""Moving and zooming a period, the fields From and To, and links that keep the period."""

import html
import random
import re
from zoneinfo import ZoneInfo

import pytest

from gpumon.config.periods import parse_period
from gpumon.model.periods import DAY, HOUR, SECOND, Period, url_time, viewer_zone
from gpumon.views.html.links import Address
from gpumon.views.html.navigation import MAX_DAYS, field_time, nearby_links
from tests.stores import Store, at
from tests.web.client import client_of, write_fleet

NOW = at(0) + 45 * DAY


def period_of(address):
    since, until, whole = (address.get(name) or None for name in ("since", "until", "period"))
    return parse_period(since, until, NOW, whole)


def moves(address, **options):
    return dict(nearby_links(address, now_ns=NOW, **options))


def test_earlier_and_later_keep_the_length_and_a_zoom_doubles_it():
    rng = random.Random(1)
    for _ in range(300):
        length = rng.choice([61, 3601, 86_400, 300 * 86_400]) * SECOND
        end_ns = NOW - rng.choice([0, 1, rng.randrange(2 * length // SECOND)]) * SECOND
        links = moves(Address("host").during(Period(end_ns - length, end_ns)), zooms=True)
        periods = {label: period_of(address) for label, address in links.items()}
        lengths = {label: end - start for label, (start, end) in periods.items()}
        assert lengths["Earlier"] == lengths.get("Later", length) == length
        assert lengths["Zoom out"] == min(2 * length, MAX_DAYS * DAY)
        assert periods["Earlier"].end_ns < end_ns
        assert periods["Later"].end_ns > end_ns if end_ns < NOW else "Later" not in links


def test_later_into_the_present_gives_a_period_that_stays_open():
    here = Address("host").during(Period(NOW - 7 * HOUR, NOW - HOUR))
    assert moves(here)["Later"] == Address("host").but(since="6h")


def test_a_whole_month_leads_to_whole_months():
    links = moves(Address("usage").but(period="last month"))
    assert [address.get("period") for address in links.values()] == ["2025-12", "2026-02"]
    assert list(moves(links["Later"])) == ["Earlier"]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns", "Asia/Tokyo"])
def test_a_field_means_the_time_of_its_link_also_when_the_clocks_go_back(zone):
    token = viewer_zone.set(ZoneInfo(zone))
    try:
        for time_ns in range(at(0) - 68 * DAY, at(0) - 59 * DAY, 1777 * SECOND):
            text = field_time(url_time(time_ns))
            assert "Z" not in text
            assert parse_period(text, None, NOW).start_ns == time_ns
    finally:
        viewer_zone.reset(token)


@pytest.mark.parametrize(
    "path", ["host?name=node1&", "jobs?", "job?id=77&", "usage?", "health?", "board?uuid=GPU-2&"]
)
def test_every_link_keeps_the_period_or_has_its_own_and_leads_to_a_page(tmp_path, path):
    write_fleet(store := Store(tmp_path))
    client = client_of(store)
    page = client.get(f"/{path}since=3d").text
    links = {html.unescape(each) for each in re.findall(r'<a [^>]*?href="([^"#]+)', page)} - {"./"}
    assert len(links) > 3
    assert [link for link in links if not re.search("[?&](since|period)=", link)] == []
    assert {client.get(f"/{link}").status_code for link in links} <= {200, 404}
