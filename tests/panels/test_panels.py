"""What a user reads in each panel, on each store."""

import time

import pytest

from gpumon.storage.influx.texts import text_lines
from tests.panels.frames import rows
from tests.servers import InfluxServer, PrometheusServer, VictoriaServer
from tests.stack import ended_jobs, free_states, recording
from tests.stack.queries import INFLUXDB_DASHBOARDS
from tests.stack.recording import END, MINUTE, START
from tests.support import free_port, wait_for

pytestmark = pytest.mark.panels
JOB_FIGURES = ("GPU h", "Idle h", "Use", "kWh")
UUID, MODEL = "GPU-0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e%02d", "NVIDIA RTX PRO 6000 Blackwell Edition"


def wide_host(second):
    """Twelve GPUs with real lengths of names, and with no memory sensor and no utilization."""
    points = []
    for index in range(12):
        tags = (("gpu", str(index)), ("uuid", UUID % index), ("model", MODEL))
        (point,) = recording.gpu("w", index, 100, None, health=0, temperature_celsius=None)
        points.append(point._replace(tags=tags))
    return [*points, recording.agent(points)]


@pytest.fixture(scope="module", params=["influxdb", "victoria"])
def server(request, tmp_path_factory):
    kind = InfluxServer if request.param == "influxdb" else VictoriaServer
    lines = recording.fleet() + free_states.lines() + ended_jobs.lines()
    lines += ended_jobs.lines("lost", "GPU-node2-1")
    for host, seconds in (("wide", 600), ("late", 590)):  # one has not yet sent its last sample
        lines += recording.record("other", host, wide_host, seconds, 10)
    with kind(tmp_path_factory.mktemp("server")) as server:
        if kind is InfluxServer:
            server.query("CREATE DATABASE gpudb")
        else:
            lines += [line.decode().rstrip() for line in text_lines([*map(str.encode, lines)])]
        server.write("gpudb", lines)
        if kind is VictoriaServer:
            server.flush()
        yield server


def test_the_fleet(look, server):
    read = look(server, "fleet")
    assert {title: int(*read[title]) for title in recording.STATES} == recording.STATES
    assert read["Total power"] == ["1.38 kW"]
    assert [[cell for cell in row if cell.strip()] for row in read["GPUs at a glance"][0]] == [
        ["Host", "0", "1", "2", "3"],
        ["node1", "busy", "idle", "free", "down"],
        ["node1.b", "busy", "busy", "?", "faulty"],
        ["node3", "silent", "silent"],
    ]
    gpus = rows(read["GPUs now"], "Host", "GPU", "State", "Use", "Power", "Last seen")
    assert gpus[0] == ("node1", "0", "busy", "90%", "400 W", "a few seconds ago")
    assert gpus[3][2:5] == ("down", "-", "-")
    assert gpus[5][3] == "-"
    assert gpus[-1] == ("node3", "1", "silent", "-", "-", "10 minutes ago")
    holders = rows(read["Recent holders"], "Host", "GPU", "User", "Memory", "Idle since")
    assert holders[:2] == [
        ("node1", "0", "vision", "1.0 GiB", "-"),
        ("node1", "1", "student", "1.0 GiB", "15 minutes ago"),
    ]


def test_a_claimed_gpu_is_neither_free_nor_silent(look, server):
    read = look(server, "fleet", free_states.SERIES)
    assert {title: int(*read[title]) for title in free_states.COUNTS} == free_states.COUNTS
    states = ["free", "claimed", "MIG", "drained", "drained", "busy", "idle"]
    assert rows(read["GPUs now"], "State") == [(state,) for state in states]


def test_a_fleet_that_is_all_silent_keeps_its_states(look, server):
    read = look(server, "fleet", end=END + 10 * MINUTE)
    assert rows(read["GPUs now"], "State") == [("silent",)] * 10
    assert (read["Free"], read["Silent"], read["Total power"]) == (["0"], ["10"], ["-"])


def test_many_gpus_with_long_names_and_few_readings(look, server):
    # VictoriaMetrics is asked for what is older than its latency offset.
    end = START + (600 if isinstance(server, InfluxServer) else 590)
    read = look(server, "fleet", "other", end=end, host=["wide", "late"])
    assert read["GPUs at a glance"][0][0] == ["Host", *map(str, range(12))]
    listed = rows(read["GPUs now"], "GPU", "Model", "UUID")[:12]
    assert listed == [(str(index), MODEL, UUID % index) for index in range(12)]
    assert set(read["Power"]["all GPUs"]) == {2400}


def test_health_has_the_gpu_that_is_down(look, server):
    read = look(server, "health")
    expected = {"Down": "1", "Faulty": "1", "Degraded": "1", "GPUs with a hardware Xid": "1"}
    assert {title: read[title][0] for title in expected} == expected
    assert rows(read["Needs attention"], "Host", "GPU", "Health", "Reason") == [
        ("node1", "3", "down", "lost"),
        ("node1.b", "3", "faulty", "needs a reset"),
        ("node1", "0", "degraded", "thermal throttling"),
    ]
    counters = rows(read["Error counters"], "Host", "GPU", "ECC uncorrected")
    assert counters[0] == ("node1.b", "3", "2")
    assert ("node1", "3", "0") in counters
    events = rows(read["Events"], "Time", "GPU", "Message")
    xid = "Xid 79: the GPU has fallen off the bus. Likely the hardware. Reboot the machine."
    assert ("2026-01-01 00:29:40", "3", xid) in events[:2]
    assert len(events) == 3
    assert rows(read["Agents"], "Host", "Last seen", "Version")[0] == (
        "node3",
        "10 minutes ago",
        "text",
    )


def test_usage(look, server):
    read = look(server, "usage", interval="1m")
    assert (read["GPU-hours"], read["Idle-held hours"]) == (["2.24 h"], ["0.42 h"])
    assert rows(read["By user"], "User", "GPU-hours", "Idle-held hours", "kWh")[1:] == [
        ("speech", "0.75", "0.00", "0.23"),
        ("student", "0.42", "0.42", "0.04"),
    ]
    assert rows(read["By job, within the period"], "User", "Job")[2] == ("student", "7")
    released = read["Jobs that ended under gpumon 0.2"]
    ended = rows(released, "Ended", "Host", "ID", "Time", "Use", "kWh", "Verdict")
    assert ended == [("2026-01-01 00:03:00", "node1", "7", "3 mins", "45%", "0.50", "starved")]
    assert read["GPUs held"]["student"][3] == pytest.approx(1)
    # Only its end is stored, as after its daemon was killed.
    assert rows(read["Jobs that ended"], "ID", *JOB_FIGURES) == [("8", "-", "-", "-", "-")]


def test_ended_jobs_are_added_up_from_their_parts(look, server):
    read = look(
        server, "usage", series=ended_jobs.SERIES, start=ended_jobs.SHOWN_FROM, end=ended_jobs.END
    )
    assert rows(read["Jobs that ended"], "ID", *JOB_FIGURES) == ended_jobs.ROWS
    verdicts = rows(read["Jobs that ended"], "Host", "User", "Time", "Verdict")
    assert verdicts[0] == ("node1", "vision", "1.50 hours", "held but idle")


def test_a_job_whose_parts_are_not_all_stored_says_what_is_missing(look, server):
    view = {"start": ended_jobs.SHOWN_FROM, "end": ended_jobs.END, "only": ["Jobs that ended"]}
    read = look(server, "usage", series="lost", **view)
    shown = rows(read["Jobs that ended"], "ID", "GPU h", "Missing h")
    assert shown[:2] == [("1", "3.00", "1.50"), ("2", "2.67", "-")]


def test_a_period_in_which_no_job_ended_lists_no_parts(look, server):
    start = ended_jobs.END + MINUTE
    read = look(server, "usage", series=ended_jobs.SERIES, start=start, end=start + MINUTE)
    assert not any(frame[1:] for frame in read["Jobs that ended"])


def test_every_chart_of_a_host_has_lines(look, server):
    read = look(server, "host", interval="1m", host=["node1.b"])
    without = ["Energy counter", "Tokens a second", "Requests"]  # it has no counter and no server
    assert [title for title, said in read.items() if not said] == without
    assert (read["Peak memory"], read["Mean utilization"]) == (["2.0 GiB"], ["23%"])
    assert set(read["Power"]["node1.b 0"]) == {500}


@pytest.mark.parametrize("name", INFLUXDB_DASHBOARDS)
def test_before_the_first_sample_no_panel_shows_an_error_or_a_value(look, server, name):
    read = look(server, name, series="")
    figures = {
        said[0]
        for said in read.values()
        if isinstance(said, list) and said and isinstance(said[0], str)
    }
    assert figures <= {"0", "-"}
    assert not any(isinstance(said, dict) and said for said in read.values())


def test_a_prometheus_that_scrapes_the_demo(look, gpumon, tmp_path):
    port = free_port()
    with PrometheusServer(tmp_path / "prometheus", f"127.0.0.1:{port}") as server:
        gpumon.start("--demo", "--prometheus", port, "--series_name", "lab")
        query = "changes(lab_demo_process_booked_held_seconds_total[1m])"
        wait_for(lambda: server.promql(f"{query} > 0 and on () lab_demo_health > 0"), 120)
        now = {"series": "lab_demo", "start": int(time.time()) - 300, "end": time.time()}
        fleet, health, usage, host = (
            look(server, n, **now) for n in ("fleet", "health", "usage", "host")
        )
    assert len(rows(fleet["GPUs now"], "State")) == 8
    assert "student" in {user for (user,) in rows(fleet["Recent holders"], "User")}
    assert rows(health["Needs attention"], "GPU", "Reason") == [
        ("3", "thermal throttling: check the cooling")
    ]
    assert rows(usage["By user"], "User")[0] == ("vision",)
    assert host["Peak memory"] == ["68.4 GiB"]
