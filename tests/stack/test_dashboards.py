"""Every query of the InfluxQL dashboards, against a real InfluxDB."""

import json
import re
import subprocess
import sys
import time
from collections import defaultdict

import pytest

from gpumon.model.catalogue import CATALOGUE, GPU, HOST, MIG, NETWORK
from gpumon.model.metric import LEDGER
from gpumon.model.periods import HOUR_SECONDS
from gpumon.model.states import SILENT_LISTED_HOURS, GpuState
from tests.stack import free_states, recording
from tests.stack.queries import (
    GRAFANA,
    INFLUXDB_DASHBOARDS,
    dashboard,
    expand,
    fill_variables,
    options,
    panels,
    queries,
)
from tests.stack.recording import END, LENGTH, LOST_AT, MINUTE, SERIES, START, STEP
from tests.support import ROOT

BOARDS = {name: dashboard(name) for name in INFLUXDB_DASHBOARDS}
PANELS = {(name, title): p for name, board in BOARDS.items() for title, p in panels(board).items()}
# tests/panels compares these with the commands, on a day of the demo's lab.
NOT_IN_THE_RECORDING = {
    *("Silent hosts", "Tokens a second", "Requests", "Host-hours missing"),
    *("By Slurm account or namespace", "GPUs waiting for input", "GPUs hung"),
    *("Hours with no GPU free", "Free GPU time", "GPUs that runs waited for"),
    *("Throughput of runs", "Where the GPU waited"),
}
NODE1_SECONDS = LENGTH - 5 * MINUTE
LOST_GPU_SECONDS = LOST_AT - STEP - 5 * MINUTE


@pytest.fixture(scope="module")
def ask(influx):
    influx.query("CREATE DATABASE fleet")
    influx.write("fleet", recording.fleet() + free_states.lines())

    def ask(query, start=START, end=END, series=SERIES, **variables):
        return influx.query(expand(query, series, start, end, **variables), "fleet")

    return ask


def values_of(row, query):
    tags = re.findall(r'"(\w+)"', "".join(re.findall(r"GROUP BY (?!.*FROM).*", query)))
    return [v for k, v in row.items() if k not in ("time", *tags) and v is not None]


def figure(ask, board, title, **variables):
    """What a stat panel shows: the sum of its targets."""
    rows = [row for query in queries(PANELS[board, title]) for row in ask(query, **variables)]
    return sum(value for row in rows for name, value in row.items() if name != "time")


def table(ask, board, title, *keys, **variables):
    """The rows of a table's targets, joined."""
    joined = defaultdict(dict)
    for query in queries(PANELS[board, title]):
        for row in ask(query, **variables):
            joined[" ".join(row[key] for key in keys)] |= row
    return joined


def curve(ask, board, title, **variables):
    (query,) = queries(PANELS[board, title])
    return ask(query, **variables)


# The SDK needs Python 3.11.
if sys.version_info >= (3, 11):

    def test_the_committed_files_are_current(tmp_path):
        subprocess.run([sys.executable, "-m", "grafana.source", tmp_path], cwd=ROOT, check=True)
        made, committed = (
            {path.relative_to(folder): path.read_text() for path in folder.rglob("*.json")}
            for folder in (tmp_path, GRAFANA)
        )
        assert made.keys() == committed.keys()
        assert not [name for name in made if made[name] != committed[name]], "run make dashboards"


def test_every_panel_query_returns_values(ask):
    """Usage's further queries read roll-ups, and are tested with those."""
    every = [
        (key, query)
        for key, panel in PANELS.items()
        for query in queries(panel)[: 1 if key[0] == "usage" else None]
    ]
    assert len(every) >= 80
    empty = [
        key
        for key, query in every
        if not any(
            values_of(row, query)
            for series in (SERIES, free_states.SERIES)
            for row in ask(query, series=series, interval="5m")
        )
    ]
    assert {title for _, title in empty} == NOT_IN_THE_RECORDING


def test_queries_are_filtered_and_keep_to_what_influxdb_3_has():
    known = {"count", "sum", "mean", "min", "max", "first", "last", "non_negative_derivative"}
    for key, panel in PANELS.items():
        for query in queries(panel):
            assert "${series:" in query, key
            assert "${host:regex}" in query, key
            assert set(re.findall(r"(\w+)\(", query)) <= known | {"time", "fill", "now"}, key
            assert not re.search(r"SLIMIT|SOFFSET| INTO |GROUP BY \*|\), \(SELECT", query), key
            assert "$" not in expand(query, "s", 0, 1).replace("$/", ""), key


def test_the_host_page_shows_every_reading():
    text = " ".join(query for panel in panels(BOARDS["host"]).values() for query in queries(panel))
    readings = [row for name in (GPU, MIG, HOST, NETWORK) for row in CATALOGUE[name].values()]
    numbers = {row.name for row in readings if row.type is not str and row.written != LEDGER}
    assert {name for name in numbers if f'"{name}"' not in text} == {
        "throttle_reasons",
        *("mig_index", "gpu_left_asleep", "memory_shared_with_host"),
        *("drained_since_seconds", "claimed_since_seconds"),
        *("infrastructure_memory_bytes", "infrastructure_utilization_percent"),
    }


@pytest.mark.parametrize("name", BOARDS)
def test_variables_list_the_series_hosts_and_gpus(ask, name):
    variables = {each["name"]: each for each in BOARDS[name]["templating"]["list"]}

    def listed(name, column, **chosen):
        rows = ask(variables[name]["query"], **chosen)
        return options(variables[name], [row[column] for row in rows])

    assert listed("series", "name") == [SERIES]
    assert listed("host", "value") == ["node1", "node1.b", "node3"]
    assert listed("gpu", "value", host=["node3"]) == ["0", "1"]


def test_each_gpu_is_in_exactly_one_state(ask):
    assert {title: figure(ask, "fleet", title) for title in recording.STATES} == recording.STATES
    assert figure(ask, "fleet", "Total power") == recording.WATTS


def test_a_fleet_that_has_all_gone_quiet_is_silent_and_not_free(ask):
    later = {"end": END + 10 * MINUTE}
    counts = {title: figure(ask, "fleet", title, **later) for title in recording.STATES}
    assert counts == dict.fromkeys(counts, 0) | {"Silent": 10}
    assert figure(ask, "fleet", "Silent", recent="15m", **later) == 2


def test_claimed_gpus_and_free_instances_are_not_counted_as_free_gpus(ask):
    counts = {t: figure(ask, "fleet", t, series=free_states.SERIES) for t in free_states.COUNTS}
    assert counts == free_states.COUNTS


@pytest.mark.parametrize(("minutes_late", "silent"), [(-15, 10), (1, 0)])
def test_a_silent_gpu_stays_listed_as_long_as_in_top(ask, minutes_late, silent):
    end = END + SILENT_LISTED_HOURS * HOUR_SECONDS + minutes_late * MINUTE
    assert figure(ask, "fleet", "Silent", end=end) == silent


@pytest.mark.parametrize("store", ["influxdb", "prometheus"])
@pytest.mark.parametrize("title", ["GPUs at a glance", "GPUs now"])
def test_each_state_and_silence_have_a_value_of_their_own(store, title):
    overrides = panels(dashboard("fleet", store))[title]["fieldConfig"]["overrides"]
    settings = (setting for override in overrides for setting in override["properties"])
    ((mapping,),) = (setting["value"] for setting in settings if setting["id"] == "mappings")
    texts = {int(value): shown["text"] for value, shown in mapping["options"].items()}
    assert [texts[value] for value in texts.keys() - set(GpuState)] == ["silent"]
    assert texts.keys() > set(GpuState)
    assert texts[GpuState.CLAIMED] == "claimed"


def test_now_is_the_servers_now(influx, database):
    influx.query(f"CREATE DATABASE {database}")
    line = f"s,host=h,gpu=0,uuid=u up=1i,gpu_state=0i {time.time_ns() - 10**9}"
    influx.write(database, line)
    (query,) = queries(PANELS["fleet", "Free"])
    (row,) = influx.query(fill_variables(query, "s", recent="1h"), database)
    assert row["gpus"] == 1


def test_the_filters_match_whole_names(ask):
    assert figure(ask, "fleet", "Total power", host=["node1"]) == 550
    assert figure(ask, "fleet", "Total power", host=["node1.b", "node3"], gpu=["0", "1"]) == 700


def test_holders_show_since_when_they_are_idle(ask):
    holders = table(ask, "fleet", "Recent holders", "host", "gpu", "user")
    assert holders["node1 1 student"]["idle_since"] == (START + 15 * MINUTE) * 1000
    assert holders["node1 0 vision"]["idle_since"] is None


@pytest.mark.parametrize("interval", ["10s", "1m", "5m"])
def test_total_power_does_not_change_with_the_zoom(ask, interval):
    rows = curve(ask, "fleet", "Power", interval=interval, end=START + 6 * MINUTE)
    assert {row["sum"] for row in rows} == {recording.WATTS + 300 + 2 * 50}


@pytest.mark.parametrize(("board", "title"), [("fleet", "Power"), ("host", "Utilization")])
def test_an_outage_is_a_gap(ask, board, title):
    rows = curve(ask, board, title, host=["node1"], gpu=["0"])
    gaps = [row["time"] // 10**9 - START for row in rows if None in row.values()]
    assert gaps == list(recording.OUTAGE[::STEP])


def test_usage_adds_up(ask):
    seconds = {
        "vision": NODE1_SECONDS + LOST_GPU_SECONDS + LENGTH / 2,
        "speech": LENGTH / 2 + LENGTH,
        "student": NODE1_SECONDS,
    }
    users = table(ask, "usage", "By user", "user")
    assert {user: row["hours"] * 3600 for user, row in users.items()} == pytest.approx(seconds)
    assert users["student"]["kwh"] == pytest.approx(100 * NODE1_SECONDS / 3.6e6)
    jobs = table(ask, "usage", "By job, within the period", "user", "job_id")
    assert jobs["student 7"]["idle"] == pytest.approx(NODE1_SECONDS / 3600)
    joules = 550 * NODE1_SECONDS + 300 * LOST_GPU_SECONDS + 830 * LENGTH + 100 * 20 * MINUTE
    expected = {
        "GPU-hours": sum(seconds.values()) / 3600,
        "Idle-held hours": NODE1_SECONDS / 3600,
        "Unheld hours": (NODE1_SECONDS + LENGTH + 2 * 20 * MINUTE) / 3600,
        "Unattributed hours": LENGTH / 3600,
        "Energy": joules / 3.6e6,
    }
    assert {title: figure(ask, "usage", title) for title in expected} == pytest.approx(expected)


def test_health(ask):
    expected = {"Down": 1, "Faulty": 1, "Degraded": 1, "GPUs with a hardware Xid": 1}
    expected |= {"Backlog": 1500, "Points dropped": 3}
    assert {title: figure(ask, "health", title) for title in expected} == expected
    unwell = table(ask, "health", "Needs attention", "host", "gpu")
    reasons = {where: row["health_reason"] for where, row in unwell.items()}
    assert reasons == {
        "node1 0": "thermal throttling",
        "node1 3": "lost",
        "node1.b 3": "needs a reset",
    }
    agents = table(ask, "health", "Agents", "host")
    assert agents["node3"]["time"] == (START + recording.SILENT_AFTER) * 10**9


def test_marks_on_the_time_axis(ask):
    marks = {
        each["name"]: ask(each["target"]["query"]) for each in BOARDS["host"]["annotations"]["list"]
    }
    assert {
        name: [row["time"] // 10**9 - START for row in rows] for name, rows in marks.items()
    } == {
        "Xids": [LOST_AT, 5 * MINUTE],
        "Thermal throttling": [recording.HOT_FROM],
        "Runs": [2 * MINUTE, MINUTE],
        "Driver and GPUs": [LOST_AT],
    }
    # Grafana drops a mark that has an empty column.
    assert all(all(row.values()) and row["mark_text"] for rows in marks.values() for row in rows)
    assert marks["Thermal throttling"][0]["mark_text"] == "thermal throttling"


def test_panels_do_not_overlap():
    for board in (*BOARDS.values(), *(dashboard(name, "prometheus") for name in BOARDS)):
        cells = [
            (place["x"] + x, place["y"] + y)
            for place in (panel["gridPos"] for panel in panels(board).values())
            for x in range(place["w"])
            for y in range(place["h"])
        ]
        assert len(cells) == len(set(cells))
        assert max(cells)[0] == 23


@pytest.mark.parametrize("store", ["influxdb", "prometheus"])
def test_every_reference_to_the_data_source_has_its_type(store):
    text = "".join(json.dumps(dashboard(name, store)) for name in BOARDS)
    assert set(re.findall(r'"datasource": ({.*?"})', text)) == {
        json.dumps({"type": store, "uid": "${datasource}"})
    }
