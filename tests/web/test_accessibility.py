"""Measures every page of the demo, and the saved reports, against WCAG 2.2 AA."""

import contextlib
import os
import re
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from gpumon.model.periods import DAY, SECOND, url_time
from gpumon.model.profile import Place, Profile
from gpumon.views.html.run import run_page
from gpumon.web.pages import PAGES
from tests.stores import Store, agent, holder
from tests.support import Gpumon
from tests.traces import steady, summary_of
from tests.web.client import HOSTILE, board, get, serve
from tests.web.test_browser import browser, faults  # noqa: F401
from tests.web.test_fleet_page import QUESTION

# ruff: noqa: F811 (the fixtures are imported)
pytestmark = pytest.mark.xdist_group("accessibility")  # so that the demo starts once

MEASURE = Path(__file__).with_name("measure.js").read_text()
NORMAL_TEXT, LARGE_TEXT = 16, 32  # the browser's setting, in pixels
# A width and a text size. A phone of 360 pixels has 180 when the page is zoomed to 200 %.
SCREENS = ((1366, NORMAL_TEXT), (320, NORMAL_TEXT), (180, NORMAL_TEXT), (320, LARGE_TEXT))
SERVED = {
    "fleet": "/",
    "fleet-filtered": "/?free_gib=20",
    "host": "/host?name=node2",
    "host-of-eight": "/host?name=demo&since={zoomed}",
    "health": "/health",
    "board": "/board?uuid=GPU-00000000-0000-0000-0001-000000000002",
    "boards": "/board?find=node2",
    "jobs": "/jobs",
    "job": "/job?id={failed}",
    "starved-job": "/job?id={starved}",
    "comparison": "/job?id={failed}&id={starved}",
    "usage": "/usage?since=3d&by=project,user",
    "usage-by-cause": "/usage?by=user,causes",
    "error-refused": "/jobs?sort=colour",
    "error-no-such-job": "/job?id=nothing",
    "error-no-such-page": "/no/such/page",
}
SAVED = {
    "saved-report": "report --by project,user",
    "saved-comparison": "job {failed} {starved}",
}
OPTION = re.compile(r"--(period|since|until|by|every|where|sort|rows|verdict|hostname|json|csv)\b")


@pytest.fixture(scope="module")
def address_of(tmp_path_factory):
    """Returns the address of a page in SERVED or SAVED."""
    folder = tmp_path_factory.mktemp("accessibility")
    with contextlib.closing(Gpumon(folder)) as gpumon:
        port = serve(gpumon, "--demo").port
        jobs = get(port, "/api/v1/jobs?since=7d").json["jobs"]
        values = {
            "zoomed": url_time(time.time_ns() - 3 * DAY),  # fills From with a date and a time
            "failed": next(job["id"] for job in jobs if job["exit_status"]),
            "starved": next(job["id"] for job in jobs if "starved" in job["verdict"]),
        }

        def address_of(name):
            if name in SERVED:
                return f"http://127.0.0.1:{port}{SERVED[name].format(**values)}"
            file = folder / f"{name}.html"
            done = gpumon(*SAVED[name].format(**values).split(), "--demo", "--html", file)
            assert file.exists(), done.stderr
            return file.as_uri()

        yield address_of


@pytest.fixture
def page(browser):
    with contextlib.closing(browser.new_context(timezone_id="UTC")) as context:
        # Without this cookie, the script would fetch the first page again.
        context.add_cookies([{"name": "gpumon_zone", "value": "UTC", "url": "http://127.0.0.1"}])
        context.set_default_timeout(120_000)
        yield context.new_page()


def measure(page, what, value=None):
    return page.evaluate("([what, value]) => measure(what, value)", [what, value])


def set_screen(page, width, text_pixels=NORMAL_TEXT):
    sizes = {"standard": text_pixels, "fixed": text_pixels}
    page.context.new_cdp_session(page).send("Page.setFontSizes", {"fontSizes": sizes})
    page.set_viewport_size({"width": width, "height": 800})


def check(page, name):
    """Measures the page on each screen. With SCREENSHOTS set to a folder, saves each there."""
    page.locator("a.pending").first.wait_for(state="detached")
    page.route("**/*", lambda request: None)  # a refresh would change the page meanwhile
    page.evaluate(MEASURE)
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    found = {"keyboard": measure(page, "keyboardProblems"), "colour": measure(page, "colourAlone")}
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        found[scheme] = measure(page, "lowContrast")
    for width, text in SCREENS:
        set_screen(page, width, text)
        if (plots := page.locator("[data-start] .plot[data-lines]")).count():
            plots.first.press("ArrowLeft")  # shows the readout
        checks = ["cutOff", "smallTargets" if text == NORMAL_TEXT else "smallerThan"]
        found[f"{width} px, text of {text}"] = [
            problem for what in checks for problem in measure(page, what, 0.6 * text)
        ]
        if folder := os.environ.get("SCREENSHOTS"):
            # The option full_page would reset the text size.
            height = min(16_000, page.evaluate("document.documentElement.scrollHeight"))
            page.set_viewport_size({"width": width, "height": height})
            page.screenshot(path=f"{folder}/{name}-{width}-{text}.png")
    if page.url.startswith("http"):  # a saved report has no page to link to
        text = page.inner_text("main")
        found["a link could answer"] = [m[0] for r in (QUESTION, OPTION) for m in r.finditer(text)]
    if lines := [f"{where}: {each}" for where, problems in found.items() for each in problems[:6]]:
        pytest.fail("\n".join([name, *lines]), pytrace=False)


def test_no_page_is_left_out():
    assert {path[1:].partition("?")[0] for path in SERVED.values()} >= PAGES.keys()


@pytest.mark.parametrize("name", [*SERVED, *SAVED])
def test_a_page_of_the_demo_can_be_read_and_used(page, address_of, name):
    assert page.goto(address_of(name)).ok != name.startswith("error")
    check(page, name)


def test_a_saved_run_with_a_flame_graph(page, tmp_path):
    labels = ("train (train.py:12)", "torch.utils.data.DataLoader.__next__", HOSTILE)
    stacks = ((30_000, 0, 1), (11_000, 0, 2))
    profile = Profile(1, 60, 41, 99, (Place(41),), labels=labels, stacks=stacks)
    summary = summary_of(steady({}), kwh=0.3)
    summary = summary._replace(details=summary.details._replace(profile=profile))
    (tmp_path / "run.html").write_text(run_page(summary))
    page.goto((tmp_path / "run.html").as_uri())
    check(page, "saved-run")
    expect(page.locator(".calls li")).to_have_count(4)


def test_long_names_a_large_fleet_and_a_lost_server(page, faults):
    now_ns, host, user = time.time_ns(), "gpu" * 20, "language" * 4
    held = holder(now_ns, 0, user, {"command": "x" * 200}, held_seconds=5)
    faults.store.write([board(now_ns, 0, 30), held, agent(now_ns, 600)], host=host)
    for number in range(9):
        boards = [board(now_ns, index, 70 * (index < number)) for index in range(8)]
        faults.store.write([*boards, agent(now_ns, 600)], host=f"rack{number}")
    for path in (f"host?name={host}", "usage?by=host,user", "health", "jobs"):
        page.goto(f"http://127.0.0.1:{faults.port}/{path}")
        check(page, "long-" + path.partition("?")[0])
        page.unroute("**/*")
    page.goto(f"http://127.0.0.1:{faults.port}/")
    expect(page.locator(".compact")).to_be_visible()
    faults.stop()
    expect(page.get_by_role("alert")).to_contain_text("gpumon does not answer")
    check(page, "large-fleet-offline")


def test_tab_reaches_every_control_in_order_and_none_is_covered(page, faults):
    set_screen(page, 360)
    for path in ("host?name=node1", "jobs"):
        page.goto(f"http://127.0.0.1:{faults.port}/{path}", wait_until="networkidle")
        page.evaluate(MEASURE)
        for number in range(page.evaluate("controls().length")):
            page.keyboard.press("Tab")
            assert measure(page, "wrongFocus", number) == []


def test_keys_read_a_chart_and_zoom_into_it(page, faults):
    page.goto(f"http://127.0.0.1:{faults.port}/host?name=node1&since=500s")
    page.get_by_label("Who held each GPU").press("Home")
    page.keyboard.press("Enter")  # nothing is selected yet
    for key in ["ArrowRight"] * 10 + ["Shift+ArrowRight"] * 20:
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text("vision")
    start = float(page.locator(".charts").get_attribute("data-start"))
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("until="))
    asked = dict(parse_qsl(urlsplit(page.url).query))  # the page may widen it to whole samples
    ends = [
        datetime.strptime(asked[end], "%Y-%m-%dT%H:%M:%S%z").timestamp()
        for end in ("since", "until")
    ]
    assert ends == pytest.approx([start + 50, start + 150], abs=6)
    axis = [float(page.locator(".charts").get_attribute(f"data-{end}")) for end in ("start", "end")]
    assert axis == [ends[0] - 60, ends[1] + 60]  # this host has a sample each minute


def test_the_focus_stays_on_its_link_when_a_refresh_adds_links_above_it(page, faults):
    page.goto(f"http://127.0.0.1:{faults.port}/", wait_until="networkidle")
    page.get_by_role("link", name="node1", exact=True).focus()
    now_ns = time.time_ns()
    faults.store.write([board(now_ns, 0, health=2), agent(now_ns, 60)], host="node0")
    expect(page.get_by_role("link", name="GPU 0 of node0 is faulty")).to_be_visible()
    expect(page.get_by_role("link", name="node1", exact=True)).to_be_focused()


def test_a_user_keeps_one_colour_whoever_else_is_shown(page, gpumon, tmp_path):
    store, now_ns = Store(tmp_path), time.time_ns() - 10 * SECOND
    for host, users in {"node1": ["vision"], "node2": ["proteins", "robotics", "vision"]}.items():
        for index, user in enumerate(users):
            points = [board(now_ns, index, 30), holder(now_ns, index, user, held_seconds=5)]
            store.write(points, host=host)
    colours = defaultdict(set)
    for host in ("node1", "node2"):  # each from a server of its own, as after a restart
        port = serve(gpumon, *store.arguments).port
        page.goto(f"http://127.0.0.1:{port}/host?name={host}&since=20m")
        for span in page.locator(".span.held").all():
            fill = span.locator("rect").evaluate("rect => getComputedStyle(rect).fill")
            colours[span.locator("text").text_content()].add(fill)
    assert len(colours["vision"]) == 1
    assert len(set().union(*colours.values())) == 3


def test_every_colour_of_a_user_has_enough_contrast(page, gpumon, tmp_path):
    store, now_ns = Store(tmp_path), time.time_ns() - 10 * SECOND
    times = {f"user{number}": now_ns - 5 * number * SECOND for number in range(160)}
    store.write([board(time_ns, 0, 30) for time_ns in times.values()])
    store.write([holder(time_ns, 0, user, held_seconds=5) for user, time_ns in times.items()])
    page.goto(f"http://127.0.0.1:{serve(gpumon, *store.arguments).port}/host?name=node1&since=20m")
    styles = page.locator(".span.held").evaluate_all("all => all.map(span => `${span.classList}`)")
    assert len(set(styles)) == 24
    page.evaluate(MEASURE)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert measure(page, "lowContrast") == []
