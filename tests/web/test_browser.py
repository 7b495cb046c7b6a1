"""The pages in Chromium. With SCREENSHOTS set to a folder, each is saved there."""

import contextlib
import os
import re
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from gpumon.config.periods import parse_period
from gpumon.web.errors import store_down
from tests.stores import Store, agent
from tests.support import Gpumon, program
from tests.web.client import HOSTILE, board, get, serve, write_fleet

expect.set_options(timeout=30_000)
SCREENS = {"phone": (360, "dark"), "desktop": (1366, "light")}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test on a script's error or a request to elsewhere."""
    problems = []

    def visit(server, path="/", screen="desktop", **options):
        (width, scheme), base = SCREENS[screen], f"http://127.0.0.1:{server.port}"
        size = {"width": width, "height": 800}
        context = browser.new_context(viewport=size, color_scheme=scheme, base_url=base, **options)
        page = stack.enter_context(contextlib.closing(context)).new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("console", lambda said: "Security Policy" in said.text and problems.append(said))
        page.on("request", lambda sent: sent.url.startswith(base) or problems.append(sent.url))
        page.goto(path, wait_until="networkidle")
        return page

    with contextlib.ExitStack() as stack:
        yield visit
    assert problems == []


@pytest.fixture
def faults(gpumon, tmp_path):
    write_fleet(store := Store(tmp_path))
    running = serve(gpumon, *store.arguments)
    running.store = store
    return running


def look_at(page, name):
    """It must fit the screen's width."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)
    assert page.locator("html").evaluate("all => all.scrollWidth <= innerWidth"), name
    return page.inner_text("main")


def test_every_page_of_the_demo_has_something_to_show(visit, tmp_path):
    with contextlib.closing(Gpumon(tmp_path)) as gpumon:
        demo = serve(gpumon, "--demo", "--price=0.3")
        jobs = get(demo.port, "/api/v1/jobs?since=7d").json["jobs"]
        failed = next(job["id"] for job in jobs if job["exit_status"] and "distill" in job["name"])
        sound = next(job["id"] for job in jobs if job["user"] == "proteins")
        wanted = {
            "fleet": ("/", "18 GPUs on 4 hosts", "GPU 2 of node2 does not answer", "idle for"),
            "host": ("/host?name=node2", "proteins", "Xid 79", "Temperature"),
            "jobs": ("/jobs?since=7d&sort=idle", "python ipykernel_launcher"),
            "job": (
                f"/job?id={failed}",
                "out of GPU memory",
                "Memory growth",
                "The job's GPU memory",
            ),
            "two-jobs": (f"/job?id={failed}&id={sound}", "Compared", "python fold.py"),
            "six-jobs": ("/job?" + f"id={failed}&other={sound}&" * 3, "6 jobs", " kWh"),
            "usage": ("/usage?since=7d", "To invoice", "robotics", "wasted the most"),
            "health": ("/health", "2 faulty", "fallen off the bus"),
            "board": ("/board?uuid=GPU-00000000-0000-0000-0001-000000000002", "is faulty"),
        }
        for screen in SCREENS:
            page = visit(demo, screen=screen)
            expect(page.get_by_role("navigation")).to_contain_text("Simulated")
            for name, (path, *texts) in wanted.items():
                page.goto(path)
                shown = look_at(page, f"demo-{name}-{screen}").lower()
                assert [text for text in texts if text.lower() not in shown] == [], name
        assert demo.stop() == 0


def test_the_head_of_a_lab_gets_the_bill_budgets_wastes_and_demand(visit, gpumon):
    demo = serve(gpumon, "--demo")
    for screen in SCREENS:
        page = visit(demo, "/usage?by=project,user", screen)
        page.get_by_role("link", name="Last week").click()
        expect(page.locator("header")).to_contain_text("7 days")
        expect(page.locator("#part-budgets")).to_contain_text("student")
        expect(page.locator("#part-demand .note.warn h3")).to_contain_text("A100")
        page.locator("#part-demand summary").first.click()
        assert "dialects" in look_at(page, f"demo-usage-last-week-{screen}")
        costs = page.locator("td.number", has_text="EUR")
        assert costs.count() > 8
        assert costs.evaluate_all(
            "all => all.every(a => a.getBoundingClientRect().right <= innerWidth)"
        )
        page.locator(".wastes > div", has_text="Hung").get_by_role("link").first.click()
        expect(page.locator("main")).to_contain_text("Likely a hang")


@pytest.mark.parametrize("has_script", [True, False])
def test_the_csv_follows_fields_that_were_just_edited(visit, faults, has_script):
    page = visit(faults, "/usage?since=1h", java_script_enabled=has_script)
    page.get_by_label("Group by").fill("host,user")
    role, name = ("link", "Download CSV") if has_script else ("button", "CSV for the fields")
    with page.expect_download() as download:
        page.get_by_role(role, name=name).click()
    assert "held,node1,vision," in download.value.path().read_text()


@pytest.mark.parametrize("screen", SCREENS)
def test_faults_come_first_and_every_page_works_with_no_script(visit, faults, screen):
    page = visit(faults, screen=screen, java_script_enabled=False)

    def follow(link, name):
        page.get_by_role("link", name=link).first.click()
        page.wait_for_load_state()
        return look_at(page, f"faults-{name}-{screen}")

    assert HOSTILE in follow("Fleet", "fleet")
    expect(page.locator(".note h3")).to_have_text([re.compile("is faulty"), re.compile("silent")])
    expect(page.locator(".tile strong")).to_have_text(["free", "busy", "faulty", "free"])
    page.get_by_label("Free GiB").fill("40")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".tile .state b")).to_have_text(["GPU 0", "GPU 1"])
    page.get_by_label("Model").select_option("MIG 1g.10gb")
    page.get_by_label("Free GiB").fill("")
    page.get_by_label("Only free").check()
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".tile .state b")).to_have_text(["GPU 3:7"])
    assert "Xid 48" in follow(re.compile("^node1$"), "host")
    expect(page.locator(".span.held")).to_have_count(1)
    expect(page.locator(".span.slowed title")).to_have_text("GPU 1: slowed by heat")
    assert "Thermal throttling" in follow("job 77", "job")
    assert "2 jobs" in follow("Jobs", "jobs")
    assert "vision" in follow("Usage", "usage")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert "held,vision," in download.value.path().read_text()
    assert "seems to hang" in follow("Health", "health")
    assert "GPU-2" in follow("2 faulty", "board")


def test_hover_and_keys_give_values_and_dragging_zooms(visit, faults):
    page = visit(faults, "/host?name=node1&since=8m", timezone_id="Asia/Tokyo")
    expect(page.locator("header")).to_contain_text("JST")
    plot = page.get_by_label("Utilization")
    plot.hover()
    expect(page.locator(".readout b")).to_have_text(["0 %", "70 %", "0 %", "0 %"])
    page.get_by_label("Who held each GPU").hover()
    expect(page.locator(".readout")).to_contain_text(f"vision {HOSTILE} (job 77)")
    page.get_by_label("Memory in use").press("ArrowLeft")
    for _ in range(20):
        page.keyboard.press("ArrowLeft")
    expect(page.locator(".readout b").nth(1)).to_have_text("30 GiB")
    width = plot.bounding_box()["width"]
    ends = ({"x": share * width, "y": 50} for share in (0.25, 0.75))
    plot.drag_to(plot, source_position=next(ends), target_position=next(ends))
    page.wait_for_url(re.compile("until="))
    (since,), (until,) = map(parse_qs(urlsplit(page.url).query).get, ("since", "until"))
    assert parse_period(since, until, time.time_ns()).seconds == pytest.approx(240, abs=3)
    expect(page.locator("header")).to_contain_text("JST")


def test_the_fleet_is_live_keeps_what_is_typed_and_says_when_it_is_old(visit, faults):
    page = visit(faults)
    page.get_by_label("Free GiB").fill("12")
    page.get_by_role("link", name="node1", exact=True).focus()
    faults.store.write([board(time.time_ns(), 0, 10)])
    expect(page.locator("h1")).to_have_text("0 free")
    expect(page.get_by_label("Free GiB")).to_have_value("12")
    expect(page.get_by_role("link", name="node1", exact=True)).to_be_focused()
    faults.stop()
    expect(page.get_by_role("alert")).to_contain_text("gpumon does not answer")
    look_at(page, "offline")


def test_an_empty_store_fills_and_a_broken_one_shows(visit, gpumon, tmp_path):
    store = Store(tmp_path)
    page = visit(serve(gpumon, *store.arguments), screen="phone")
    assert "Nothing has been recorded" in look_at(page, "empty")
    now_ns = time.time_ns()
    for number in range(250):
        boards = [board(now_ns, index, 70 * (index < number % 9)) for index in range(8)]
        store.write([*boards, agent(now_ns, 60)], host=f"node{number}")
    expect(page.locator(".compact .tile")).to_have_count(2000)
    assert page.locator(".host h2 a").all_text_contents()[9:11] == ["node9", "node10"]
    assert page.locator("html").evaluate("all => all.scrollWidth <= innerWidth")
    (tmp_path / "broken").write_text("This is no database. " * 100)
    (tmp_path / "broken").replace(tmp_path / "history.sqlite")
    expect(page.locator(".note.bad h3")).to_have_text(store_down().title)
    expect(page.locator(".tile")).to_have_count(0)
    look_at(page, "store-down")
