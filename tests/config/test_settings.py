import contextlib
import logging
import os
from pathlib import Path

import pytest
import urllib3
from hypothesis import example, given
from hypothesis import strategies as st

from gpumon.config import parsing
from gpumon.config.origins import Origin, OriginKind
from gpumon.config.settings import OPTIONS, load_settings
from gpumon.model.errors import UsageError

ENV = "GPUMON_HOST=db.example\nGPUMON_PASSWORD='p#ss wörd'\nGPUMON_POLLING_INTERVAL=2s\n"


def test_arguments_beat_the_environment_which_beats_the_file(monkeypatch):
    Path(".env").write_text("GPUMON_HOST=file\nGPUMON_DATABASE=file\nINFLUXDB_USER=file\n")
    monkeypatch.setenv("GPUMON_HOST", "environment")
    monkeypatch.setenv("INFLUXDB_DB", "environment")
    settings = load_settings({"host": "argument"})
    assert settings.endpoint[:3] == ("http://argument:8086", "environment", "file")
    assert settings.origins == {
        "host": Origin(OriginKind.ARGUMENT, "--host"),
        "database": Origin(OriginKind.ENVIRONMENT, "INFLUXDB_DB"),
        "username": Origin(OriginKind.USER_FILE, "INFLUXDB_USER", Path(".env")),
    }


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ENV.replace("\n", "\r\n"),
        "# My settings\n\n" + ENV.replace("=", " = ") + "\n\n",
        "My settings\n" + ENV.replace("GPUMON_", "export gpumon_"),
        ENV + "AWS_SECRET=abc\nusername=other\nGPUMON_PORT=\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_settings(text):
    Path(".env").write_bytes(text.encode())
    settings = load_settings()
    assert settings.endpoint[:4] == ("http://db.example:8086", "gpudb", None, "p#ss wörd")
    assert (settings.polling_interval, settings.tags) == (2, ())


def test_gpu_monitors_file_is_honoured_and_its_other_keys_are_not_tags():
    Path("old.env").write_text(
        "ip_or_url=10.0.0.9\nusername=u\npassword=p\ndatabase=d\nport=9086\nseries_name=gpuseries\n"
        "polling_interval=3\nretention_duration=7d\nGF_SECURITY_ADMIN_PASSWORD=secret\nduration=1\n"
    )
    settings = load_settings(env_file="old.env")
    assert settings.endpoint[:4] == ("http://10.0.0.9:9086", "d", "u", "p")
    assert (settings.series_name, settings.polling_interval) == ("gpuseries", 3)
    assert (settings.retention_duration, settings.duration, settings.tags) == (7 * 86_400, None, ())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ENV.encode("utf-16"), "Save it again as UTF-8"),
        (ENV.encode("utf-16-le"), "Save it again as UTF-8"),
        (ENV.encode("cp1252"), "Save it again as UTF-8"),
        (b"#" * 1_000_001, "over 1 MB"),
        (b"GPUMON_PORT=http", "GPUMON_PORT in .env: 'http' is not a port"),
        (b"GPUMON_HOST: db\n", "line 1"),
        (b"\nGPUMON_HOST=db\nGPUMON_PASSWORD='open\n", "line 3"),
        (b'OTHER="open\nGPUMON_HOST=db\nMORE="x"\n', "line 1"),
        (b'ip_or_url=db\npassword="open\n', "line 2"),
        (b"GPUMON_HOST=http://u:12/34@db", "percent-encode"),
        (b"GPUMON_HOST=a%b", "not an address"),
    ],
    ids=range(11),
)
def test_an_unusable_file_gets_a_message(content, message):
    Path(".env").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        load_settings()


def test_a_virtual_environment_named_env_is_not_a_settings_file():
    Path(".env").mkdir()
    assert load_settings().endpoint is None
    with pytest.raises(UsageError, match="Cannot read"):
        load_settings(env_file=".env")


def test_a_misspelt_variable_is_pointed_out(monkeypatch, caplog):
    monkeypatch.setenv("GPUMON_PASWORD", "hunter2")
    with caplog.at_level(logging.WARNING):
        load_settings()
    (warning,) = caplog.records
    assert warning.args == ("GPUMON_PASWORD", "GPUMON_PASSWORD")
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("arguments", "url"),
    [
        ({"database": "d"}, "http://localhost:8086"),
        ({"host": "db:9999"}, "http://db:9999"),
        ({"host": "db", "port": 1}, "http://db:1"),
        ({"host": "::1"}, "http://[::1]:8086"),
        ({"host": "[::1]:90"}, "http://[::1]:90"),
        ({"host": "HTTPS://db/"}, "https://db"),
        ({"host": "https://db", "port": 8086}, "https://db:8086"),
        ({"host": "http://u:p%40@vm:8480/insert/0/influx/"}, "http://vm:8480/insert/0/influx"),
    ],
)
def test_each_form_of_host(arguments, url):
    endpoint = load_settings(arguments).endpoint
    assert endpoint.url == url
    assert endpoint.password == ("p@" if "@" in arguments.get("host", "") else None)


def test_tags_merge_and_empty_ones_are_left_out(monkeypatch):
    monkeypatch.setenv("GPUMON_TAG", "rack=a,team=x y,")
    assert load_settings(tags={"rack": "b", "empty": " "}).tags == (("rack", "b"), ("team", "x y"))


@given(
    st.integers(1, 5000),
    st.sampled_from(list(zip("smhdw", (1, 60, 3600, 86_400, 604_800), strict=True))),
)
def test_durations(count, unit):
    assert parsing.duration(f"{count}{unit[0]}") == count * unit[1]


@given(
    st.sampled_from(sorted(OPTIONS)), st.text(max_size=12) | st.text("~0.:/[]@sinfa-", max_size=8)
)
def test_any_text_is_a_value_or_a_usage_error(name, text):
    try:
        settings = load_settings({name: text})
    except UsageError as error:
        assert str(error).endswith(".")
    else:
        assert settings.origins == {name: Origin(OriginKind.ARGUMENT, f"--{name}")}
        assert settings.endpoint is None or settings.endpoint.url.startswith("http")


@given(st.text("a1.:%-_[]/@é٣⑴", max_size=8))
@example("٣")
@example(":1:")
@example("[fe80::1%eth0]")
def test_the_http_client_takes_every_address_that_is_accepted(text):
    with contextlib.suppress(UsageError):
        if endpoint := load_settings({"host": text}).endpoint:
            assert urllib3.util.parse_url(endpoint.url).host


def test_a_login_that_is_not_text_is_refused():
    with pytest.raises(UsageError, match="UTF-8"):
        load_settings({"host": "db", "password": os.fsdecode(b"caf\xe9")})


def test_a_login_given_as_arguments_beats_the_environments(monkeypatch):
    monkeypatch.setenv("GPUMON_HOST", "http://old:stale@db")
    monkeypatch.setenv("GPUMON_TOKEN", "token")
    assert load_settings().endpoint[2:5] == ("old", "stale", "token")
    assert load_settings({"username": "u", "password": "p"}).endpoint[2:5] == ("u", "p", None)


def test_single_quotes_keep_a_dollar_as_compose_does():
    Path(".env").write_text("A=db\nGPUMON_HOST=${A}\nGPUMON_PASSWORD='x${A}y'\n")
    assert load_settings().endpoint[:4] == ("http://db:8086", "gpudb", None, "x${A}y")


def test_a_file_that_cannot_be_looked_at_is_not_there():
    Path(".env").symlink_to("x" * 300)  # like a closed folder, but for root too
    assert load_settings().endpoint is None
    with pytest.raises(UsageError, match="there is no file"):
        load_settings({"ca_cert": ".env"})


def test_a_user_with_no_home_is_told_to_name_a_state_folder(monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    with pytest.raises(UsageError, match="--state_dir"):
        assert load_settings().state_folder
