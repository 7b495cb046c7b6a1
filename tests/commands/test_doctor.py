import contextlib
import re
import time
from pathlib import Path

import pytest

from gpumon.commands.doctor import check_settings
from gpumon.commands.doctor_store import check_store
from gpumon.config.settings import load_settings
from gpumon.config.shared import MACHINE_FILE, SERVICE_FILE, system_path
from gpumon.model.catalogue import AGENT, GPU
from gpumon.model.checks import PROBLEM
from gpumon.model.points import Point
from gpumon.storage.choice import open_store
from gpumon.storage.influx.spool import spool_folder
from tests.commands.bare_influx import BareInflux
from tests.later_influx import LaterInflux
from tests.servers import VictoriaServer
from tests.support import free_port


def problems(result):
    lines = [line for line in result.stdout.splitlines() if "PROBLEM" in line]
    assert result.returncode == (1 if lines else 0), result.stderr
    return lines


def test_a_sound_setup_shows_support_origins_and_the_server(gpumon, driver, influx, database):
    driver.install("h100", "geforce")
    influx.query(f"CREATE DATABASE {database}")
    Path(".env").write_text(f"INFLUXDB_DB={database}\nINFLUXDB_USER=admin\nGPUMON_WEB=9836\n")
    result = gpumon("doctor", "--host", influx.url, env={"GPUMON_PASSWORD": "pw"})
    assert problems(result) == []
    for text in (
        "web = 127.0.0.1, port 9836  [GPUMON_WEB in .env]",
        driver.gpus[1].uuid,
        "GPU 0 does not report fan_percent\n",
        f"database = {database}  [INFLUXDB_DB in .env]",
        "password = (hidden)  [GPUMON_PASSWORD]",
        f"host = {influx.url}  [argument]",
        "is InfluxDB 1.",
        "may write",
    ):
        assert text in result.stdout
    assert influx.query("SHOW MEASUREMENTS", database) == []


@pytest.mark.parametrize(
    ("password", "setup", "message"),
    [
        ("wrong", "", "login is refused"),
        ("x", "", "may not create"),
        ("x", "; CREATE DATABASE {0}; GRANT READ ON {0} TO {0}", "may not write"),
    ],
)
def test_a_login_that_will_not_do(gpumon, driver, influx, database, password, setup, message):
    influx.query(("CREATE USER {0} WITH PASSWORD 'x'" + setup).format(database))
    login = ("--username", database, "--password", password, "--database", database)
    (problem,) = problems(gpumon("doctor", "--host", influx.url, *login))
    assert message in problem


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (403, "forbidden"),
        (200, "not authorized, requires READ on gpudb"),
        (200, "database not found: gpudb"),
        (500, "out of memory"),
    ],
)
def test_a_store_that_top_cannot_read_is_a_problem(scripted, status, text):
    reply = (status, {"results": [{"error": text}]}, {})
    scripted.answer = lambda request: reply if request.path == "/query" else None
    *_, read = check_store(load_settings({"host": scripted.url}))
    assert read.level == PROBLEM


def store_problems(**arguments):
    env_file = arguments.pop("env_file", None)
    checks = check_store(load_settings(arguments, env_file=env_file))
    return [check.text for check in checks if check.level == PROBLEM]


def test_a_database_that_does_not_exist_is_a_problem(influx, database):
    assert store_problems(host=influx.url, username="admin", password="pw", database=database)


def test_the_services_login_may_only_write_if_the_users_have_one_that_reads(influx, database):
    influx.query(f"CREATE DATABASE {database}")
    for name, right in ((f"{database}w", "WRITE"), (f"{database}r", "READ")):
        influx.query(f"CREATE USER {name} WITH PASSWORD 'x'; GRANT {right} ON {database} TO {name}")
    public, private = system_path(MACHINE_FILE), system_path(SERVICE_FILE)
    public.parent.mkdir(exist_ok=True)
    server = f"GPUMON_HOST={influx.url}\nGPUMON_DATABASE={database}\n"
    public.write_text(server)
    private.write_text(f"GPUMON_USERNAME={database}w\nGPUMON_PASSWORD=x\n")
    assert len(store_problems(env_file=private)) == 1
    public.write_text(f"{server}GPUMON_USERNAME={database}r\nGPUMON_PASSWORD=x\n")
    assert store_problems(env_file=private) == []
    assert len(store_problems(username=f"{database}w", password="x")) == 1


@pytest.mark.parametrize("username", ["admin", "agent"])
@pytest.mark.parametrize(
    "existing",
    [
        [],
        ["CREATE USER agent WITH PASSWORD 'other'"],
        ["CREATE USER admin WITH PASSWORD 'other'"],
        ["CREATE USER boss WITH PASSWORD 'pw' WITH ALL PRIVILEGES"],
    ],
)
def test_the_steps_for_a_store_that_ignores_logins_lock_no_one_out(tmp_path, username, existing):
    with BareInflux(tmp_path, config={"http": {"auth-enabled": False}}) as server:
        for statement in ("CREATE DATABASE gpudb", *existing):
            server.query(statement)
        login = {"host": server.url, "username": username, "password": "hunter2"}
        checks = list(check_store(load_settings(login)))
        assert [check.level for check in checks].count(PROBLEM) == 1
        assert "hunter2" not in str(checks)
        for statement in re.findall(
            r"`((?:CREATE|SET|GRANT) .*?)`", " ".join(c.text for c in checks)
        ):
            server.query(statement.replace("'...'", "'hunter2'"))
        assert any(user["admin"] for user in server.query("SHOW USERS"))
        server.stop()
        server.config = {}
        server.start()
        assert store_problems(**login) == []


def test_victoriametrics_without_logins_is_a_problem_only_if_a_login_is_given(victoria):
    assert store_problems(host=victoria.url) == []
    assert len(store_problems(host=victoria.url, username="admin", password="pw")) == 1


def test_victoriametrics_with_a_login_is_sound(tmp_path):
    flags = ["-httpAuth.username=admin", "-httpAuth.password=pw"]
    with VictoriaServer(tmp_path, flags=flags) as server:
        assert store_problems(host=server.url, username="admin", password="pw") == []


def test_an_unreachable_server_and_its_backlog(gpumon, driver):
    host = f"127.0.0.1:{free_port()}"
    assert gpumon(host, "--duration=0.1").returncode == 0
    result = gpumon("doctor", "--host", host)
    (problem,) = problems(result)
    assert host in problem
    settings = load_settings({"host": host})
    assert str(spool_folder(settings.state_folder, settings.endpoint)) in result.stdout


def test_victoriametrics_is_recognised(gpumon, driver, victoria):
    result = gpumon("doctor", "--host", victoria.url)
    assert problems(result) == []
    assert "VictoriaMetrics" in result.stdout


def test_a_skewed_clock(gpumon, driver, scripted):
    reply = b"HTTP/1.1 204 OK\r\nConnection: close\r\nDate: Mon, 01 Jan 2024 00:00:00 GMT\r\n\r\n"
    scripted.answer = lambda request: lambda wire: wire.write(reply)
    problem, _ = problems(gpumon("doctor", "--host", scripted.url))
    assert "NTP" in problem


@pytest.mark.parametrize(
    ("code", "message"), [(18, "Reboot"), (9, "modprobe"), (None, "libnvidia-ml.so.1")]
)
def test_a_driver_that_does_not_start(gpumon, driver, code, message):
    driver.fail(code or 0, "nvmlInit")
    (problem,) = problems(gpumon("doctor", env=None if code else driver.environment("missing")))
    assert message in problem


def test_lost_hung_and_faulty_gpus(gpumon, driver):
    driver.install(*["h100"] * 4)
    driver.gpus[1].fail(15)
    driver.gpus[2].hang()
    driver.gpus[3].set_field(230, 1)
    lost, hung, faulty = problems(gpumon("doctor"))
    assert "GPU 1 is lost" in lost
    assert "GPU 2 is stalled" in hung
    assert "reset" in faulty


@pytest.mark.parametrize(
    ("dropped", "daemons", "expected"),
    [(0, 1, None), (12, 1, "12 points dropped"), (0, 2, "twice")],
)
def test_what_the_daemon_stored_about_itself(gpumon, driver, dropped, daemons, expected):
    settings, now = load_settings(), time.time_ns()
    agent = {"driver_up": 1, "gpus_up": 2, "missed_ticks": 3, "spool_bytes": 0}
    points = [Point(AGENT, (), agent | {"dropped_points": dropped}, now)] + [
        Point(GPU, (("uuid", "GPU-a"),), {"interval_seconds": 5.0}, now - age * 10**9 - daemon)
        for age in range(0, 300, 5)
        for daemon in range(daemons)
    ]
    history = open_store(settings)
    history.store(points)
    history.close(0)
    result = gpumon("doctor")
    assert "2 GPUs up, 3 ticks missed" in result.stdout
    assert [expected in problem for problem in problems(result)] == [True] * bool(expected)


def test_no_login_in_a_url_is_shown():
    urls = {"host": "http://u:hunter2@127.0.0.1:1", "visdom": "http://u:hunter2@127.0.0.1:2"}
    text = str(list(check_settings(load_settings(urls))))
    assert "visdom = 127.0.0.1:2" in text
    assert "hunter2" not in text


@pytest.mark.parametrize("generation", [2, 3])
def test_a_later_influxdb_is_written_read_and_found_sound(
    gpumon, driver, influx, database, generation
):
    with contextlib.closing(LaterInflux(influx, generation)) as server:
        login = ("--host", server.url, "--token=pw", "--database", database)
        assert gpumon(*login, "--duration=0.1").returncode == 0
        result = gpumon("doctor", *login)
        assert problems(result) == []
        assert "top and report can read it" in result.stdout
        assert "2 GPUs" in gpumon("top", *login).stdout
        rules = server.answer
        server.answer = lambda r: (400, {"error": "no"}, {}) if r.path == "/query" else rules(r)
        (problem,) = problems(gpumon("doctor", *login))
        assert "cannot read it" in problem
