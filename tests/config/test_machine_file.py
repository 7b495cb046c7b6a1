"""A login goes only to the server that it was written down for."""

import re
from pathlib import Path

import pytest

from gpumon.config.settings import load_settings
from gpumon.config.shared import MACHINE_FILE, system_path

LAB_LOGIN = "GPUMON_USERNAME=all\nGPUMON_PASSWORD=lab\nGPUMON_RETENTION_DURATION=90d\n"
LAB = f"GPUMON_HOST=db\n{LAB_LOGIN}"
OTHER_PROJECT = "INFLUXDB_DB=shop\nINFLUXDB_USER=shop\nINFLUXDB_USER_PASSWORD=hunter2\n"
SERVER_LINES = [
    *OTHER_PROJECT.split(),
    *("GPUMON_USERNAME=me", "GPUMON_PASSWORD=mine", "GPUMON_TOKEN=mine", "GPUMON_DATABASE=mine"),
    *("GPUMON_PORT=9000", "GPUMON_PROXY=proxy:3128", "GPUMON_CA_CERT=.env"),
    "GPUMON_RETENTION_DURATION=1h",
]


def write_machine_file(text):
    path = system_path(MACHINE_FILE)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("server", ["HOST=db", "HOST=localhost", "DATABASE=gpus"])
@pytest.mark.parametrize("line", SERVER_LINES)
def test_the_folders_file_changes_nothing_about_the_machines_server(server, line):
    write_machine_file(f"GPUMON_{server}\n{LAB_LOGIN}")
    alone = load_settings()
    Path(".env").write_text(f"{line}\nGPUMON_PRICE=3\n")
    settings = load_settings()
    assert settings.endpoint == alone.endpoint
    assert settings.retention_duration == alone.retention_duration
    assert settings.has_shared_login
    assert settings.price == 3


def test_only_gpumons_own_ignored_keys_get_a_warning(caplog):
    write_machine_file(LAB)
    Path(".env").write_text(OTHER_PROJECT)
    load_settings()
    assert caplog.records == []
    Path(".env").write_text(f"{OTHER_PROJECT}GPUMON_TOKEN=hunter2\n")
    load_settings()
    assert [record.args[0] for record in caplog.records] == ["GPUMON_TOKEN"]


@pytest.mark.parametrize("host", ["db", "shop"])
@pytest.mark.parametrize("place", ["argument", "environment", "file"])
def test_the_folders_login_goes_to_a_server_that_the_user_names(monkeypatch, place, host):
    write_machine_file(LAB)
    Path(".env").write_text(OTHER_PROJECT + f"GPUMON_HOST={host}\n" * (place == "file"))
    if place == "environment":
        monkeypatch.setenv("GPUMON_HOST", host)
    settings = load_settings({"host": host} if place == "argument" else {})
    assert settings.endpoint[:4] == (f"http://{host}:8086", "shop", "shop", "hunter2")


def test_a_file_that_the_user_names_may_have_a_login_for_the_machines_server():
    write_machine_file(LAB)
    Path("service.env").write_text("GPUMON_USERNAME=agent\nGPUMON_PASSWORD=w\n")
    endpoint = load_settings(env_file="service.env").endpoint
    assert endpoint[:4] == ("http://db:8086", "gpudb", "agent", "w")


def test_composes_file_means_localhost_if_the_machine_names_no_server():
    write_machine_file("GPUMON_PRICE=1\n")
    Path(".env").write_text(OTHER_PROJECT)
    assert load_settings().endpoint[:4] == ("http://localhost:8086", "shop", "shop", "hunter2")


@pytest.mark.parametrize(
    "lines",
    [
        "GPUMON_HOST=elsewhere",
        "ip_or_url=db\nport=9000",
        "GPUMON_HOST=db\nGPUMON_PROXY=proxy:3128",
        "GPUMON_HOST=db\nGPUMON_CA_CERT=.env",
    ],
)
def test_the_folders_file_cannot_redirect_the_machines_login(lines):
    write_machine_file(f"{LAB}GPUMON_TOKEN=lab\n")
    Path(".env").write_text(lines)
    assert load_settings().endpoint[2:5] == (None, None, None)


@pytest.mark.parametrize(
    ("lines", "port", "password"),
    [
        (LAB, 8086, "lab"),
        (LAB, 9000, None),
        (f"{LAB}GPUMON_PORT=9000", 9000, "lab"),
        ("GPUMON_HOST=https://all:lab@db", 443, "lab"),
        ("GPUMON_HOST=https://all:lab@db", 8086, None),
        ("GPUMON_HOST=all:lab@db:9000", 9000, "lab"),
        ("GPUMON_HOST=all:lab@db:9000", 9001, None),
    ],
)
def test_another_port_is_another_server(lines, port, password):
    write_machine_file(lines)
    endpoint = load_settings({"port": port}).endpoint
    assert endpoint.url.endswith(f"://db:{port}")
    assert endpoint.password == password


@pytest.mark.parametrize(("database", "seconds"), [("gpudb", 90 * 86_400), ("old", None)])
def test_the_machines_retention_is_for_the_machines_database(database, seconds):
    write_machine_file(LAB)
    Path(".env").write_text(f"ip_or_url=db\ndatabase={database}\n")
    assert load_settings().retention_duration == seconds


def test_a_proxy_that_the_user_types_keeps_the_machines_login():
    write_machine_file(LAB)
    assert load_settings({"proxy": "proxy:3128"}).endpoint.password == "lab"


@pytest.mark.parametrize(
    "command", ["--duration=0.2", "top", "report", "jobs", "job 1", "export", "doctor", "run true"]
)
def test_no_command_sends_the_folders_login_to_the_machines_server(
    gpumon, driver, scripted, command
):
    write_machine_file(f"GPUMON_HOST={scripted.url}\nGPUMON_TOKEN=lab\n")
    Path(".env").write_text(OTHER_PROJECT)
    gpumon(*command.split())
    logins = {request.headers["Authorization"] for request in scripted.requests}
    if command == "doctor":  # it also checks that the server refuses a random token
        logins = {login for login in logins if not re.fullmatch("Token [0-9a-f]{32}", login)}
    assert logins == {"Token lab"}
    assert "shop" not in str(scripted.requests)
