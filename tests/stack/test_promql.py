"""The PromQL dashboard on VictoriaMetrics, and on a Prometheus that scrapes gpumon."""

import json
import re
import time

import pytest

from tests.servers import Server, VictoriaServer
from tests.stack import recording
from tests.stack.queries import dashboard, expand, options, panels, queries
from tests.stack.recording import END, MINUTE, SERIES, START
from tests.support import free_port, program, wait_for

BOARD = dashboard("fleet", "prometheus")
PANELS = panels(BOARD)
VARIABLES = {each["name"]: each for each in BOARD["templating"]["list"]}


class Prometheus(Server):
    def __init__(self, folder, target):
        super().__init__(folder)
        job = {"job_name": "gpumon", "static_configs": [{"targets": [target]}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (self.folder / "prometheus.yml").write_text(json.dumps(config))

    def request(self, method, path, body=None, **parameters):
        return super().request(method, "/-/ready" if path == "/ping" else path, body, **parameters)

    def _command(self):
        return [
            program("prometheus"),
            f"--config.file={self.folder}/prometheus.yml",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]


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
        server.write("gpudb", recording.fleet())
        wait_for(lambda: len(server.export(f'{{__name__="{SERIES}_up"}}')) == 10)
        yield server


def test_headlines_agree_with_the_influxql_dashboard(server):
    page = Page(server, SERIES, END)
    assert {title: page.figure(title) for title in recording.STATES} == recording.STATES
    assert page.figure("Total power") == recording.WATTS
    assert Page(server, SERIES, END + 10 * MINUTE).figure("Silent") == 10


def test_the_table_of_gpus(server):
    status, use, *_, power = (
        {result["metric"]["uuid"]: float(result["value"][1]) for result in results}
        for results in Page(server, SERIES, END).results("GPUs now")
    )
    assert use == recording.USES
    not_up = {uuid: value for uuid, value in status.items() if value != 1}
    assert not_up == {"GPU-a-3": 0, "GPU-c-0": -1, "GPU-c-1": -1}
    assert power.keys() == status.keys() - not_up.keys()


def test_every_query_returns_values(server):
    page = Page(server, SERIES, END)
    assert [title for title in PANELS if not all(page.results(title))] == []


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


def test_prometheus_scrapes_gpumon_and_serves_the_same_dashboard(gpumon, tmp_path):
    port = free_port()
    with Prometheus(tmp_path / "prometheus", f"127.0.0.1:{port}") as prometheus:
        gpumon.start("--demo", "--prometheus", port, "--series_name", "lab")

        def page():
            return Page(prometheus, "lab_demo", time.time())

        wait_for(lambda: page().figure("Total power"), timeout=60)
        now = page()
        results = {title: now.results(title) for title in PANELS}
        assert sum(now.figure(title) for title in recording.STATES) == 8
        assert len(results["GPUs now"][0]) == 8
        assert "student" in {each["metric"]["user"] for each in results["Recent holders"][0]}
        assert (now.listed("series"), now.listed("host")) == (["lab_demo"], ["demo"])
