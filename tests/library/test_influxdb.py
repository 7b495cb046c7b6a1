import socket
from pathlib import Path

import pytest

from gpumon.influxdb import log_context
from gpumon.model.errors import UsageError
from tests.config.test_machine_file import OTHER_PROJECT, write_machine_file
from tests.library.test_file import our_threads
from tests.support import wait_for


def test_gpu_monitors_call_stores_readings_with_tags_and_no_ledger(driver, influx, database):
    login = ("127.0.0.1", influx.username, influx.password, database)
    with log_context(*login, "gpuseries", influx.port, 0.05, machine="dgx") as watched:
        wait_for(lambda: watched.energy_joules)
    rows = influx.query("SELECT * FROM gpuseries WHERE gpu = '0'", database)
    assert {(row["utilization_percent"], row["machine"]) for row in rows} == {(87, "dgx")}
    assert "energy_delta_joules" not in rows[0]
    rise = rows[-1]["energy_joules"] - rows[0]["energy_joules"]
    assert watched.gpu_energy_joules[0] == pytest.approx(rise)
    assert (watched.problems, our_threads()) == ((), set())


def test_with_no_arguments_it_reads_gpu_monitors_env_file(driver, influx, database):
    Path(".env").write_text(
        f"ip_or_url=127.0.0.1\nport={influx.port}\nusername=admin\npassword=pw\n"
        f"database={database}\nseries_name=old\nGPUMON_LEGACY_FIELDS=1\nSECRET=x\n"
    )
    with log_context():
        pass
    row = influx.query("SELECT * FROM old WHERE GPU = '1'", database)[0]
    assert row["Utilization"] == 80
    assert not {"SECRET", "password"} & set(row)


def test_a_dead_server_gives_one_warning_and_gets_the_points_later(driver, own_influx, caplog):
    login = (own_influx.url, own_influx.username, own_influx.password, "gpudb")
    own_influx.stop()
    with pytest.raises(KeyError), log_context(*login, run="first") as watched:
        raise KeyError
    assert "wait in the spool" in watched.problems[0]
    assert [message[:12] for message in caplog.messages] == ["Cannot reach"]
    assert not our_threads()
    own_influx.start()
    with log_context(*login, run="second"):
        pass
    assert (
        len(own_influx.query("SELECT up FROM gpu_measurements WHERE run = 'first'", "gpudb")) >= 4
    )


def test_a_server_that_never_answers_is_left_at_the_deadline(driver, caplog):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        log_context("127.0.0.1", port=silent.getsockname()[1]) as watched,
    ):
        pass
    assert watched.partial
    assert len(caplog.messages) == 1
    wait_for(lambda: not our_threads(), timeout=5)


def test_a_wrong_password_gives_one_warning_without_it(driver, influx, database, caplog):
    with log_context(influx.url, "admin", "hunter2", database, polling_interval=0.05) as watched:
        wait_for(lambda: caplog.messages)
    (warning,) = caplog.messages
    assert "401" in warning
    assert "hunter2" not in warning + repr(watched)
    assert watched.partial


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "ip_or_url"),
        ({"ip_or_url": "ftp://127.0.0.1"}, "^ip_or_url: "),
        ({"ip_or_url": "127.0.0.1", "polling_interval": -1}, "^polling_interval: '-1'"),
        ({"ip_or_url": "127.0.0.1", "host": "a"}, "^tags: .*'host'.* hostname"),
        ({"retention_duration": "7d"}, "^retention_duration "),
        ({"env_file": "missing"}, " env_file"),
        ({"ip_or_url": "127.0.0.1", "port": "a --b"}, "^port: 'a --b'"),
    ],
)
def test_wrong_arguments_raise_at_once(arguments, message):
    with pytest.raises(UsageError, match=message), log_context(**arguments):
        pytest.fail("the block ran")


@pytest.mark.parametrize("key", ["api_key", "pw", "authToken", "notify"])
def test_a_keyword_that_names_a_secret_is_refused_without_its_value(key):
    with pytest.raises(UsageError, match=key) as caught, log_context("127.0.0.1", **{key: "s3"}):
        pytest.fail("the block ran")
    assert "s3" not in str(caught.value)


def test_only_the_argument_shortens_a_retention(driver, influx, database):
    def duration_after(**arguments):
        with log_context(influx.url, "admin", "pw", database, **arguments):
            pass
        return influx.query(f"SHOW RETENTION POLICIES ON {database}")[0]["duration"]

    influx.query(f"CREATE DATABASE {database}")
    Path(".env").write_text("ip_or_url=127.0.0.1\nretention_duration=1d\n")
    assert duration_after() == "0s"
    assert duration_after(retention_duration="2d") == "48h0m0s"


def test_the_folders_login_is_not_sent_to_the_machines_server(driver, scripted):
    write_machine_file(f"GPUMON_HOST={scripted.url}\nGPUMON_TOKEN=lab\n")
    Path(".env").write_text(OTHER_PROJECT)
    with log_context():
        pass
    sent = {(each.headers["Authorization"], each.parameters["db"]) for each in scripted.requests}
    assert sent == {("Token lab", "gpudb")}
