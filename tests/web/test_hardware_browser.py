"""The Host, Health and Board pages in Chromium."""

# ruff: noqa: F811 (the fixtures are imported)
import re
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from gpumon.model.periods import HOUR, SECOND, url_time
from tests.stores import Store
from tests.web.client import serve
from tests.web.test_browser import SCREENS, browser, look_at, visit  # noqa: F401
from tests.web.troubled_fleet import SERIALS, write_change_of_hands, write_troubled_fleet

ZONE = "Asia/Tokyo"


@pytest.fixture
def troubled(gpumon, tmp_path):
    write_troubled_fleet(store := Store(tmp_path))
    write_change_of_hands(store, change_ns := (time.time_ns() // SECOND - 7500) * SECOND)
    running = serve(gpumon, *store.arguments)
    running.change_ns = change_ns
    return running


def click(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()
    page.wait_for_load_state()


def shown_period(page):
    """Returns From and To in seconds since 1970. Neither may be cut off."""
    fields = [page.locator(f"#filters [name={name}]") for name in ("since", "until")]
    assert all(field.evaluate("own => own.scrollWidth <= own.clientWidth") for field in fields)
    times = (datetime.fromisoformat(field.input_value()) for field in fields)
    return [moment.replace(tzinfo=ZoneInfo(ZONE)).timestamp() for moment in times]


@pytest.mark.parametrize("screen", SCREENS)
def test_a_fault_leads_to_its_holder_and_the_period_can_be_moved(visit, troubled, screen):
    change_ns = troubled.change_ns
    since, until = (url_time(change_ns + seconds * SECOND) for seconds in (-40, 40))
    path = f"/host?name=node1&since={since}&until={until}"
    page = visit(troubled, path, screen, timezone_id=ZONE)
    expect(page.locator("header")).to_contain_text("JST")
    assert shown_period(page) == [change_ns / SECOND - 40, change_ns / SECOND + 40]
    look_at(page, f"change-of-hands-{screen}")
    for user, pin in zip(("vision", "speech"), page.locator(".mark").all(), strict=False):
        span = page.locator(".span.held", has_text=user).locator("rect").bounding_box()
        assert span["x"] < pin.locator("line").first.bounding_box()["x"] < span["x"] + span["width"]
        expect(pin).to_contain_text(f"Held by {user}")
    assert page.locator("#holders .table").evaluate("own => own.scrollWidth <= own.clientWidth")
    plot = page.get_by_label("Utilization")
    ends = ({"x": share * plot.bounding_box()["width"], "y": 50} for share in (0.1, 0.9))
    with page.expect_navigation():
        plot.drag_to(plot, source_position=next(ends), target_position=next(ends))
    zoomed = shown_period(page)
    assert zoomed[0] == pytest.approx(change_ns / SECOND - 32, abs=2)
    page.get_by_role("button", name="Show").click()
    page.wait_for_url(re.compile("period="))
    assert shown_period(page) == zoomed
    click(page, "Health")
    assert shown_period(page) == zoomed


def test_an_empty_period_keeps_its_navigation(visit, troubled):
    since, until = (url_time(troubled.change_ns - hours * HOUR) for hours in (1002, 1000))
    for name in ("node1", "unknown"):
        page = visit(troubled, f"/host?name={name}&since={since}&until={until}", timezone_id=ZONE)
        expect(page.locator("#content")).to_contain_text("Nothing was recorded")
        click(page, "Earlier")
        start, end = shown_period(page)
        assert (start * SECOND, end - start) == (troubled.change_ns - 1003 * HOUR, 7200)
        expect(page.get_by_role("link", name="Later")).to_be_visible()


@pytest.mark.parametrize("screen", SCREENS)
def test_health_leads_to_every_event_and_every_board_with_no_script(visit, troubled, screen):
    page = visit(troubled, "/health", screen, java_script_enabled=False)
    assert "Xid 79" in look_at(page, f"troubled-health-{screen}")
    expect(page.locator("#changes tbody tr")).to_have_count(20)
    click(page, "Show all")
    expect(page.locator("#changes tbody tr")).to_have_count(131)
    page.get_by_label("Events with").fill("speech")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#faults tbody tr")).to_have_count(1)
    click(page, "Its boards")
    assert SERIALS["node9"] in look_at(page, f"boards-{screen}")
    page.get_by_label("Serial number").fill(SERIALS["node8"])
    page.get_by_role("button", name="Find a board").click()
    expect(page.locator("h1")).to_have_text("node8 GPU 0")
    click(page, "Charts of its last day")
    assert "This host is retired" in look_at(page, f"retired-{screen}")
