"""InfluxDB 3 Core's limit on files and its rules for what is missing, on the scripted front."""

import contextlib
import json
import time

import pytest

from gpumon.config.settings import load_settings
from gpumon.model.catalogue import GPU, JOB
from gpumon.model.errors import Failure
from gpumon.model.periods import DAY, HOUR, MINUTE, Period, iso_time
from gpumon.model.points import Point
from gpumon.storage.influx.server import Server
from tests import later_influx
from tests.later_influx import LaterInflux
from tests.queries.test_rollups import nearly
from tests.stack import queries
from tests.stores import Store, agent, gpu, happening, holder
from tests.web.client import get, serve

NOW_NS = time.time_ns() // HOUR * HOUR
WEEKS = Period(NOW_NS - 21 * DAY, NOW_NS)
JOB_FIELDS = {"job_kind": "scheduler", "user": "vision", "job_gpus": "0"}


@pytest.fixture
def store(influx, tmp_path):
    with contextlib.closing(LaterInflux(influx, 3)) as server:
        yield Store(tmp_path, server)


def three_weeks():
    """GPU 0 is faulty and runs job 7 throughout. GPU 1 and job 1 left on the second day."""
    fault = {"health": 2, "health_reason": "Xid 48: reset the GPU", "driver_version": "580"}
    points = [happening(WEEKS.start_ns, "health_changed", 0, code=2)]
    points += [happening(WEEKS.start_ns + 1, "xid", index, code=48, health=2) for index in (0, 1)]
    for number, time_ns in enumerate(range(*WEEKS, 10 * MINUTE)):
        ended = {"job_id": f"short{number}", "duration_seconds": 60, "job_held_seconds": 60}
        age = {"duration_seconds": 600 * number, "job_held_seconds": 600.0 * number}
        points += [
            gpu(time_ns, interval_seconds=600, processes=1, utilization_percent=90, **fault),
            holder(time_ns, owner={"job_id": 7}, held_seconds=600),
            happening(time_ns + 2, "job_end", **JOB_FIELDS | ended),
            Point(JOB, (), JOB_FIELDS | {"job_id": "7"} | age, time_ns),
            agent(time_ns, interval=3600),
        ]
        points += [gpu(time_ns, 1, driver_version="570")] if number < 200 else []
    return points


@pytest.fixture(scope="module")
def old_stores(influx, tmp_path_factory):
    """The same three weeks in InfluxDB 3, and in InfluxDB 1."""
    with contextlib.closing(LaterInflux(influx, 3)) as server:
        stores = [Store(tmp_path_factory.mktemp("old"), each) for each in (server, influx)]
        for each in stores:
            each.write(three_weeks())
        yield stores


def ask(store, influxql):
    with contextlib.closing(Server(load_settings(store.options).endpoint)) as server:
        return server.query(influxql)


def test_the_front_refuses_a_query_over_too_many_files(old_stores):
    query = 'SELECT count("up") FROM "gpu_measurements" WHERE time >= {} AND "gpu" = \'0\''
    assert ask(old_stores[0], query.format(NOW_NS - 3 * DAY))[0]["values"][0][1] == 432
    with pytest.raises(Failure, match="query-file-limit"):
        ask(old_stores[0], query.format(NOW_NS - 3 * DAY - MINUTE))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["job", "short1"], 0),
        (["job", "short3000"], 0),
        (["jobs", "--since=30d"], 0),
        (["report", "--by=job", *("--since", iso_time(WEEKS[0]), "--until", iso_time(NOW_NS))], 0),
        (["report", *("--since", iso_time(NOW_NS - HOUR), "--until", iso_time(NOW_NS))], 0),
        (["health", "--hostname=node1", "0"], 2),
        (["health", "--hostname=node1", "GPU-1"], 3),
        (["top", "--since=30d"], 0),
    ],
    ids=lambda value: " ".join(value[:2]) if isinstance(value, list) else "",
)
def test_a_command_gives_what_influxdb_1_gives(gpumon, old_stores, command, status):
    done = [gpumon(*command, "--json", *store.arguments) for store in old_stores]
    assert [each.returncode for each in done] == [status, status], done[0].stderr
    third, first = (json.loads(each.stdout) for each in done)
    for moving in ("time", "since", "until"):
        third.pop(moving, None), first.pop(moving, None)
    assert third == nearly(first)


def test_an_export_has_every_point_once_and_in_order(gpumon, old_stores):
    third, first = (gpumon("export", "--since=30d", *s.arguments).stdout for s in old_stores)
    assert third.count("\n") == 1 + 21 * 144 + 200
    assert sorted(third.splitlines()) == sorted(first.splitlines())
    times = [line.partition(",")[0] for line in third.splitlines()[1:]]
    assert times == sorted(times)


def test_every_page_opens(gpumon, old_stores):
    port = serve(gpumon, *old_stores[0].arguments).port
    paths = ["/", "/health", "/board?uuid=GPU-0", "/board?uuid=GPU-1", "/job?id=7"]
    paths += ["/usage?since=30d", "/jobs?since=30d", "/host?name=node1&since=30d"]
    assert {path: get(port, path).status for path in paths} == dict.fromkeys(paths, 200)


def test_a_limit_that_no_period_meets_is_an_error(store, monkeypatch):
    store.write([gpu(NOW_NS - DAY)])
    monkeypatch.setattr(later_influx, "FILE_LIMIT", 0)
    with store.reader() as reader, pytest.raises(Failure, match="query-file-limit"):
        reader.extent(WEEKS)


def test_top_reads_a_database_that_only_a_run_has_written(gpumon, store):
    store.write([gpu(time.time_ns(), processes=1)])
    with pytest.raises(Failure, match="selector"):
        ask(store, 'SELECT last("health"), "processes" FROM "gpu_measurements"')
    (host,) = json.loads(gpumon("top", "--json", *store.arguments).stdout)["hosts"]
    assert [each["processes"] for each in host["gpus"]] == [1]


def test_a_point_without_the_tag_adds_no_tag_value(store):
    store.write([gpu(NOW_NS - HOUR), Point(GPU, (("gpu", "1"),), {"up": 0}, NOW_NS - HOUR)])
    with store.reader() as reader:
        assert reader.tag_values(GPU, "uuid", WEEKS) == ["GPU-0"]


def test_no_panel_fails_on_a_gpu_that_reports_few_fields(store):
    then_ns, end = NOW_NS - MINUTE // 2, NOW_NS / 1e9
    store.write([gpu(then_ns, pcie_replays=3), holder(then_ns, memory_used_bytes=1)])
    shown = {
        (name, title): [
            series["values"][0][1]
            for query in queries.queries(panel)
            for series in ask(store, queries.expand(query, "gpu_measurements", end - 3600, end))
        ]
        for name in queries.INFLUXDB_DASHBOARDS
        for title, panel in queries.panels(queries.dashboard(name)).items()
    }
    assert shown["health", "Error counters"] == [1, 3]
