"""Draws dashboards in a browser. With SCREENSHOTS set, the pages are saved in that folder."""

import contextlib
import os

import pytest

from tests.panels.frames import influx_frames, promql_frames
from tests.servers import InfluxServer
from tests.stack.queries import dashboard, panels
from tests.stack.recording import END, SERIES, START
from tests.support import ROOT, program

WIDTH = 1366
CUT_CELLS = """() => [...document.querySelectorAll("[role=grid], [role=grid] :is(div, span, a)")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1 && each.clientWidth)
    .map((each) => [each.closest("[data-panel]").dataset.panel, each.innerText.slice(0, 60)])"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def look(browser, request):
    """Returns what each panel of a dashboard says. A failing query or a cut cell fails the test."""

    def look(server, name, series=SERIES, start=START, end=END, interval="10s", **variables):
        """The keyword `only` has the titles of the panels to draw, and `database` is InfluxDB's."""
        is_influx, database = isinstance(server, InfluxServer), variables.pop("database", "gpudb")
        by_title = panels(dashboard(name, "influxdb" if is_influx else "prometheus"))
        only = variables.pop("only", by_title)
        every = [panel for title, panel in by_title.items() if title in only]
        lines = sorted({p["gridPos"]["y"] + row for p in every for row in range(p["gridPos"]["h"])})
        for panel in every:  # no empty space is drawn
            panel["gridPos"]["y"] = lines.index(panel["gridPos"]["y"])
        view = {"series": series, "start": start, "end": end, "interval": interval, **variables}
        for panel in every:
            panel["frames"] = [
                frame | {"refId": target["refId"]}
                for target in panel["targets"]
                for frame in (
                    influx_frames(server, database, target, **view)
                    if is_influx
                    else promql_frames(server, target, not panel["targets"][1:], **view)
                )
            ]
        # A table is drawn only while it is on the screen.
        places = [panel["gridPos"] for panel in every if panel["type"] != "timeseries"]
        places = places or [every[0]["gridPos"]]
        screen = {"width": WIDTH, "height": 38 * max(place["y"] + place["h"] for place in places)}
        with contextlib.closing(browser.new_page(viewport=screen)) as page:
            errors = []
            page.on("pageerror", errors.append)
            page.clock.set_fixed_time(end)
            page.goto((ROOT / "tests/panels/page.html").as_uri())
            assert errors == []
            read = page.evaluate("(given) => draw(...given)", [every, 1000 * start, 1000 * end])
            page.wait_for_selector("[data-panel]")
            for title in (panel["title"] for panel in every if panel["type"] == "table"):
                if any(frame[1:] for frame in read[title]):
                    page.wait_for_selector(f'[data-panel="{title}"] [role=gridcell]')
            page.evaluate("new Promise((done) => requestIdleCallback(done))")
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{request.node.name}-{name}.png", full_page=True)
            assert (errors, page.evaluate(CUT_CELLS)) == ([], [])
        return read

    return look
