"""Outages and refusals that a real InfluxDB or VictoriaMetrics can be made to give."""

import gzip
import logging

import pytest

from tests.servers import InfluxServer, ServerError
from tests.support import wait_for


def numbers(server, database="gpudb"):
    return [row["sm_clock_mhz"] for row in server.query("SELECT sm_clock_mhz FROM s", database)]


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


def test_an_outage_is_logged_twice_and_its_backlog_keeps_its_times(own_influx, writer, caplog):
    caplog.set_level(logging.INFO, "gpumon")
    client = writer(own_influx.url)
    client.write(0)
    client.drain()
    own_influx.kill()
    for number in range(1, 50):
        client.write(number)
    wait_for(lambda: client.status.problem)
    own_influx.start()
    client.drain()
    rows = own_influx.query("SELECT sm_clock_mhz FROM s", "gpudb")
    assert [row["time"] for row in rows] == [client.start_ns + n * 10**6 for n in range(50)]
    assert (client.status.stored, client.status.dropped, client.status.problem) == (100, 0, None)
    assert len(warnings(caplog)) == caplog.text.count("takes points again") == 1


def test_a_backlog_goes_only_to_its_own_destination(influx, database, writer):
    refused = writer(influx.url, database=database, password="wrong")
    refused.write(1)
    wait_for(lambda: refused.status.fatal)
    refused.close()
    other = writer(influx.url, database=database + "other")
    other.write(2)
    other.close(30)
    successor = writer(influx.url, database=database)
    successor.write(3)
    successor.close(30)
    assert (numbers(influx, database), numbers(influx, database + "other")) == ([1, 3], [2])


@pytest.mark.parametrize(
    ("revoke", "restore"),
    [
        ("SET PASSWORD FOR {0} = 'other'", "SET PASSWORD FOR {0} = 'first'"),
        ("REVOKE ALL ON {0} FROM {0}", "GRANT WRITE ON {0} TO {0}"),
    ],
)
def test_a_login_revoked_later_loses_nothing(influx, database, writer, revoke, restore):
    setup = "CREATE DATABASE {0}; CREATE USER {0} WITH PASSWORD 'first'; GRANT WRITE ON {0} TO {0}"
    influx.query(setup.format(database))
    client = writer(influx.url, database=database, username=database, password="first")
    client.write(1)
    client.drain()
    influx.query(revoke.format(database))
    client.write(2)
    assert "HTTP 40" in wait_for(lambda: client.status.problem)
    assert client.status.fatal is None
    influx.query(restore.format(database))
    client.drain()
    assert numbers(influx, database) == [1, 2]


def test_a_dropped_database_is_made_again_with_its_retention(influx, database, writer):
    client = writer(influx.url, database=database, retention_duration="3d")
    client.write(1)
    client.drain()
    influx.query(f"DROP DATABASE {database}")
    client.write(2)
    client.drain()
    assert numbers(influx, database) == [2]
    assert influx.query(f"SHOW RETENTION POLICIES ON {database}")[0]["duration"] == "72h0m0s"


def test_a_user_who_may_not_create_the_database_waits_for_it(influx, database, writer):
    influx.query(f"CREATE USER {database} WITH PASSWORD 'x'")
    client = writer(influx.url, database=database, username=database, password="x")
    client.write(1)
    assert "Have an admin create it" in wait_for(lambda: client.status.problem)
    influx.query(f"CREATE DATABASE {database}; GRANT WRITE ON {database} TO {database}")
    client.drain()
    assert numbers(influx, database) == [1]


def test_a_type_conflict_names_its_field_and_blocks_nothing(influx, database, writer, caplog):
    influx.query(f"CREATE DATABASE {database}")
    client = writer(influx.url, database=database)
    influx.write(database, f"s sm_clock_mhz=0.5 {client.start_ns}")
    for number in (1, 2, 3):
        client.write(number)
        client.drain()
    assert len(influx.query("SELECT * FROM s_host", database)) == 3
    assert (client.status.stored, client.status.dropped) == (3, 3)
    (warning,) = warnings(caplog)
    assert "sm_clock_mhz" in warning
    (kept,) = client.folder.rglob("rejected.lp.gz")
    assert gzip.decompress(kept.read_bytes()).count(b"sm_clock_mhz") == 3


def test_only_the_points_older_than_the_retention_are_dropped(influx, database, writer):
    client = writer(influx.url, database=database, retention_duration="1h")
    client.write(-(10**7), 1, -(10**7) + 1, 2)
    client.drain()
    assert (numbers(influx, database), client.status.dropped) == ([1, 2], 4)


def test_a_body_that_is_too_large_is_split(tmp_path, writer):
    with InfluxServer(tmp_path / "db", config={"http": {"max-body-size": 600}}) as server:
        client = writer(server.url)
        client.write(*range(400))
        client.drain()
        assert numbers(server) == list(range(400))
        with pytest.raises(ServerError, match="413"):
            server.write("gpudb", ["m v=1"] * 200)


def test_victoriametrics_gets_each_point_once_across_an_outage(victoria, writer):
    client = writer(victoria.url)
    client.write(0)
    client.drain()
    victoria.stop()
    client.write(1, 2)
    wait_for(lambda: client.status.problem)
    victoria.start()
    client.drain()

    def values():
        return [v for series in victoria.export("s_sm_clock_mhz") for v in series["values"]]

    wait_for(lambda: len(values()) >= 3)
    assert sorted(values()) == [0, 1, 2]
