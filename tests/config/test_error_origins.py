"""An error about a setting names the argument, the variable, or the key and its file."""

import socket
from pathlib import Path

import pytest

from gpumon.config.settings import load_settings
from gpumon.model.errors import UsageError
from tests.support import free_port

MANY_TAGS = ",".join(f"tag{number}=1" for number in range(25))


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("GPUMON_PORT", "http"),
        ("GPUMON_TAG", "gpu=1"),
        ("GPUMON_TAG", MANY_TAGS),
        ("GPUMON_TOKEN", "é"),
        ("INFLUXDB_USER", "a\x01b"),
        ("GPUMON_PASSWORD", "a\x01b"),
        ("GPUMON_HOST", "me:a%01b@localhost"),
    ],
    ids=range(7),
)
def test_a_bad_value(monkeypatch, key, text):
    Path(".env").write_text(f"GPUMON_DATABASE=d\n{key}={text}\n")
    with pytest.raises(UsageError, match=rf"^{key} in \.env: "):
        load_settings()
    monkeypatch.setenv(key, text)
    with pytest.raises(UsageError, match=f"^{key}: "):
        load_settings()


def test_a_missing_settings_file(monkeypatch):
    monkeypatch.setenv("GPUMON_ENV_FILE", "missing")
    with pytest.raises(UsageError, match="GPUMON_ENV_FILE"):
        load_settings()


def test_a_bad_argument_without_an_options_name(gpumon):
    assert "argument PORT" in gpumon("localhost", "admin", "pw", "gpudb", "http").stderr


def test_the_remedy_for_a_login_names_only_the_parts_that_are_sent(monkeypatch):
    Path(".env").write_text("INFLUXDB_USER=a\nINFLUXDB_USER_PASSWORD=b\n")
    in_url = load_settings({"host": "me:pw@localhost"}).endpoint.login_remedy
    assert "--host" in in_url
    assert "INFLUXDB" not in in_url
    monkeypatch.setenv("GPUMON_TOKEN", "t")
    with_token = load_settings({"host": "localhost"}).endpoint.login_remedy
    assert "GPUMON_TOKEN" in with_token
    assert "INFLUXDB" not in with_token


def test_origins_are_no_part_of_the_text_that_names_state_files():
    Path(".env").write_text("GPUMON_HOST=db\nINFLUXDB_DB=d\n")
    assert repr(load_settings().endpoint) == "http://db:8086 (database d)"


def said(gpumon, command):
    done = gpumon(*command.split())
    return done.stdout.partition("Storage")[2] if command == "doctor" else done.stderr


@pytest.mark.parametrize("command", ["--duration=0.5", "top", "doctor"])
def test_a_refused_login(gpumon, driver, influx, monkeypatch, command):
    Path(".env").write_text(f"GPUMON_HOST={influx.url}\nINFLUXDB_USER=shop\n")
    monkeypatch.setenv("GPUMON_PASSWORD", "hunter2")
    message = said(gpumon, command)
    assert "INFLUXDB_USER in .env" in message
    assert "GPUMON_PASSWORD" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("command", ["--duration=0.5", "top", "doctor"])
def test_a_login_without_the_right(gpumon, driver, influx, database, command):
    influx.query(f"CREATE DATABASE {database}; CREATE USER {database} WITH PASSWORD 'x'")
    login = f"INFLUXDB_USER={database}\nGPUMON_PASSWORD=x\n"
    Path(".env").write_text(f"GPUMON_HOST={influx.url}\nINFLUXDB_DB={database}\n{login}")
    assert "INFLUXDB_USER in .env" in said(gpumon, command)


@pytest.mark.parametrize("command", ["--duration=0.5", "top", "doctor"])
def test_an_unreachable_server(gpumon, driver, monkeypatch, command):
    Path(".env").write_text("ip_or_url=127.0.0.1\n")
    monkeypatch.setenv("GPUMON_PORT", str(free_port()))
    message = said(gpumon, command)
    assert "IP_OR_URL in .env" in message
    assert "GPUMON_PORT" in message


@pytest.mark.parametrize(
    ("command", "may_create"),
    [("--duration=0.5", False), ("top", True), ("doctor", True), ("doctor", False)],
)
def test_a_missing_database(gpumon, driver, influx, database, command, may_create):
    rights = " WITH ALL PRIVILEGES" * may_create
    influx.query(f"CREATE USER {database} WITH PASSWORD 'x'{rights}")
    url = influx.url.replace("://", f"://{database}:x@")
    Path(".env").write_text(f"GPUMON_HOST={url}\nINFLUXDB_DB={database}\n")
    assert "INFLUXDB_DB in .env" in said(gpumon, command)


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("--duration=0.5", "GPUMON_GPUS=7"),
        ("--duration=0.5", "GPUMON_CSV=no/such/folder.csv"),
        ("--duration=0.5", "GPUMON_STATE_DIR=.env"),
        ("--duration=0.5", "GPUMON_PROMETHEUS={busy_port}"),
        ("--duration=0.5", "GPUMON_VISDOM=me:pw@127.0.0.1"),
        ("--duration=0.5", "GPUMON_NOTIFY=nosuchservice://"),
        ("--duration=0.5", "GPUMON_WEB=0.0.0.0:{busy_port}"),
        ("serve", "GPUMON_WEB=0.0.0.0:{busy_port}"),
        ("serve", "GPUMON_WEB={busy_port}"),
        ("top", "GPUMON_GPUS=7"),
    ],
)
def test_a_value_that_fails_when_it_is_used(gpumon, driver, command, line):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        Path(".env").write_text(line.format(busy_port=busy.getsockname()[1]))
        assert f"{line.partition('=')[0]} in .env" in said(gpumon, command)
