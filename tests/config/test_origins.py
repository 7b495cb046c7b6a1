"""Where each setting came from decides whether a login is the machine's shared one."""

from pathlib import Path

import pytest

from gpumon.config.origins import Origin, OriginKind
from gpumon.config.settings import load_settings
from gpumon.config.shared import MACHINE_FILE, system_path

LOGIN = {"host": "db", "database": "gpus", "username": "all", "password": "secret"}
LOGIN_LINES = "".join(f"GPUMON_{name.upper()}={text}\n" for name, text in LOGIN.items())


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def machine_file():
    return write(system_path(MACHINE_FILE), LOGIN_LINES)


def test_a_login_from_the_machines_file_alone_is_shared(machine_file, monkeypatch):
    Path(".env").write_text("GPUMON_PRICE=1\n")
    monkeypatch.setenv("GPUMON_SERIES_NAME", "mine")
    settings = load_settings({"port": 9000})
    assert settings.has_shared_login
    assert settings.origins["host"] == Origin(OriginKind.MACHINE_FILE, "GPUMON_HOST", machine_file)


@pytest.mark.parametrize("name", [*LOGIN, "token"])
@pytest.mark.parametrize(
    "kind", [OriginKind.ARGUMENT, OriginKind.ENVIRONMENT, OriginKind.USER_FILE]
)
def test_any_part_from_elsewhere_makes_the_login_the_users_own(
    machine_file, monkeypatch, name, kind
):
    key, text = f"GPUMON_{name.upper()}", LOGIN.get(name, "token")  # even with the same value
    if kind is OriginKind.ENVIRONMENT:
        monkeypatch.setenv(key, text)
    if kind is OriginKind.USER_FILE:
        monkeypatch.setenv("GPUMON_ENV_FILE", str(write(Path("mine.env"), f"{key}={text}\n")))
    settings = load_settings({name: text} if kind is OriginKind.ARGUMENT else {})
    assert settings.origins[name].kind is kind
    assert not settings.has_shared_login


def test_with_no_server_there_is_no_shared_login(machine_file):
    machine_file.write_text("GPUMON_USERNAME=all\n")
    assert not load_settings().has_shared_login


def test_the_machines_file_stays_shared_when_the_user_names_it(machine_file):
    assert load_settings(env_file=machine_file).has_shared_login


def test_a_users_file_with_a_path_that_ends_like_the_machines_is_the_users(tmp_path):
    text = f"{LOGIN_LINES}GPUMON_STATE_DIR=/srv/mine\nGPUMON_NOTIFY=json://127.0.0.1\n"
    path = write(Path(f"{tmp_path}/copy in {system_path(MACHINE_FILE)}"), text)
    settings = load_settings(env_file=path)
    assert not settings.has_shared_login
    assert settings.state_dir == Path("/srv/mine")
    assert settings.comes_from("notify", OriginKind.USER_FILE)


@pytest.mark.parametrize(("text", "has_hint"), [("a${B}c", True), ("'a$b'", False), ("ab", False)])
def test_the_quoting_hint_looks_at_the_file_that_the_password_came_from(
    machine_file, monkeypatch, text, has_hint
):
    machine_file.write_text("GPUMON_PASSWORD=x${Y}\n")
    path = write(Path("logged in here/.env"), f"export influxdb_user_password={text}\n")
    assert bool(load_settings(env_file=path).password_hint) == has_hint
    monkeypatch.setenv("GPUMON_PASSWORD", "a$b")
    assert load_settings(env_file=path).password_hint is None
