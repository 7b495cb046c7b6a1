"""The PromQL dashboards' queries on VictoriaMetrics."""

import json
import re

import pytest

from gpumon.model.periods import HOUR_SECONDS
from gpumon.model.states import SILENT_LISTED_HOURS
from gpumon.storage.influx.texts import text_lines
from tests.servers import VictoriaServer
from tests.stack import free_states, recording
from tests.stack.queries import dashboard, expand, options, panels, queries
from tests.stack.recording import END, MINUTE, SERIES, START
from tests.support import wait_for

BOARD = dashboard("fleet", "prometheus")
PANELS = panels(BOARD)
VARIABLES = {each["name"]: each for each in BOARD["templating"]["list"]}


class Page:
    """The dashboard, open on one server."""

    def __init__(self, server, series, end, **variables):
        self.server, self.series, self.end, self.variables = server, series, end, variables

    def _get(self, path, **parameters):
        return json.loads(self.server.request("GET", f"/api/v1/{path}", **parameters))["data"]

    def _expand(self, query):
        return expand(query, self.series, 0, self.end, "1m", **self.variables)

    def results(self, title):
        """One list for each target."""
        return [
            self._get("query", query=self._expand(query), time=self.end)["result"]
            for query in queries(PANELS[title])
        ]

    def figure(self, title):
        return sum(float(result["value"][1]) for result in self.results(title)[0])

    def curve(self, title, start):
        query = self._expand(queries(PANELS[title])[0])
        (line,) = self._get("query_range", query=query, start=start, end=self.end, step=60)[
            "result"
        ]
        return {second: float(value) for second, value in line["values"]}

    def listed(self, name):
        match, label = re.fullmatch(
            r"label_values\((.+), (\w+)\)", VARIABLES[name]["query"]
        ).groups()
        period = {"start": self.end - 3600, "end": self.end, "match[]": self._expand(match)}
        return options(VARIABLES[name], self._get(f"label/{label}/values", **period))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with VictoriaServer(tmp_path_factory.mktemp("victoria")) as server:
        server.write("gpudb", free_states.lines())
        server.write("gpudb", lines := recording.fleet())
        server.write("gpudb", b"".join(text_lines([*map(str.encode, lines)])).decode())
        wait_for(lambda: len(server.export(f'{{__name__="{SERIES}_up"}}')) == 10)
        yield server


def test_headlines_agree_with_the_influxql_dashboard(server):
    page = Page(server, SERIES, END)
    assert {title: page.figure(title) for title in recording.STATES} == recording.STATES
    assert page.figure("Total power") == recording.WATTS
    assert Page(server, SERIES, END + 10 * MINUTE).figure("Silent") == 10


def test_every_query_returns_values(server):
    pages = [Page(server, series, END) for series in (SERIES, free_states.SERIES)]
    assert [title for title in PANELS if not any(all(p.results(title)) for p in pages)] == []


def test_claimed_gpus_and_free_instances_are_not_counted_as_free_gpus(server):
    page = Page(server, free_states.SERIES, END)
    assert {title: page.figure(title) for title in free_states.COUNTS} == free_states.COUNTS


@pytest.mark.parametrize(("minutes_late", "silent"), [(-15, 10), (1, 0)])
def test_a_silent_gpu_stays_listed_as_long_as_in_top(server, minutes_late, silent):
    end = END + SILENT_LISTED_HOURS * HOUR_SECONDS + minutes_late * MINUTE
    assert Page(server, SERIES, end).figure("Silent") == silent


def test_variables_and_filters(server):
    page = Page(server, SERIES, END, host=["node1.b", "node3"], gpu=["0", "1"])
    assert page.listed("series") == [SERIES]
    assert page.listed("host") == ["node1", "node1.b", "node3"]
    assert page.listed("gpu") == ["0", "1", "2", "3"]
    assert page.figure("Total power") == 700


def test_an_outage_is_a_gap(server):
    curve = Page(server, SERIES, START + 20 * MINUTE, host=["node1"]).curve("Power", START)
    assert set(curve.values()) == {850}
    assert [minute for minute in range(21) if START + minute * MINUTE not in curve] == [
        11,
        12,
        13,
        14,
    ]


def test_marks_on_the_time_axis(server):
    def marked(mark):
        query = expand(mark["expr"], SERIES, START, END, "1m")
        reply = server.request(
            "GET", "/api/v1/query_range", query=query, start=START, end=END, step=60
        )
        found = json.loads(reply)["data"]["result"]
        firsts = (each["values"][0] for each in found)
        return sorted(
            int(v) // 1000 - START if mark.get("useValueForTime") else t - START for t, v in firsts
        )

    marks = dashboard("host", "prometheus")["annotations"]["list"]
    assert {mark["name"]: marked(mark) for mark in marks} == {
        "Xids": [5 * MINUTE, recording.LOST_AT],
        "Thermal throttling": [recording.HOT_FROM],
        "Runs": [MINUTE, 2 * MINUTE],
        "Driver and GPUs": [recording.LOST_AT],
    }
