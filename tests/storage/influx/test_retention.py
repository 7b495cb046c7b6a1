"""Which settings may change a retention, on a real InfluxDB 1 and the scripted 2 and 3."""

import contextlib
import logging
from pathlib import Path

import pytest

from gpumon.model.periods import DAY_SECONDS, SECOND
from tests.later_influx import LaterInflux

FOR_EVER = 0


class Later(LaterInflux):
    """This front also tells a database's retention, unless `is_readable` is false."""

    is_readable = True

    def create(self, name, days):
        self._create(name, days * DAY_SECONDS)

    def days(self, name):
        return self.retentions[name] / DAY_SECONDS

    def _api_2(self, request):
        status, body, headers = super()._api_2(request)
        for bucket in body.get("buckets", []) if self.is_readable else ():
            seconds = self.retentions[bucket["id"]]
            bucket["retentionRules"] = [{"type": "expire", "everySeconds": seconds}]
        return status, body, headers

    def _api_3(self, request):
        if request.path != "/api/v3/query_sql":
            return super()._api_3(request)
        if not self.is_readable:
            return 403, {"error": "forbidden"}, {}
        rows = [
            {"database_name": name} | ({"retention_period_ns": seconds * SECOND} if seconds else {})
            for name, seconds in {"_internal": 3600, **self.retentions}.items()
        ]
        return 200, rows, {}


class First:
    """The real InfluxDB 1, with the same two methods."""

    def __init__(self, influx):
        self.url, self._query = influx.url, influx.query

    def create(self, name, days):
        self._query(f"CREATE DATABASE {name} WITH DURATION {days}d NAME kept")

    def days(self, name):
        (policy,) = self._query(f"SHOW RETENTION POLICIES ON {name}")
        return int(policy["duration"].removesuffix("0s").removesuffix("h0m") or 0) / 24


@pytest.fixture(params=[1, 2, 3])
def server(request, influx):
    if request.param == 1:
        yield First(influx)
    else:
        with contextlib.closing(Later(influx, request.param)) as later:
            yield later


@pytest.fixture
def record(server, database, writer):
    """Stores a point with these lines in a gpu_monitor file, and returns the days of retention."""

    def record(lines, **arguments):
        Path(".env").write_text(f"ip_or_url=127.0.0.1\n{lines}\n")
        client = writer(server.url, database=database, **arguments)
        client.write(1)
        client.drain()
        assert client.status.stored == 2
        return server.days(database)

    return record


def warnings(caplog):
    return [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("days", [30, FOR_EVER])
def test_gpu_monitors_file_shortens_no_retention(server, database, record, caplog, days):
    server.create(database, days)
    assert record("retention_duration=1d") == days
    assert [each.args for each in warnings(caplog)] == [("RETENTION_DURATION in .env", database)]


@pytest.mark.parametrize(("text", "days"), [("30d", 30), ("90d", 90), ("INF", FOR_EVER)])
def test_gpu_monitors_file_keeps_or_lengthens_a_retention(
    server, database, record, caplog, text, days
):
    server.create(database, 30)
    assert record(f"retention_duration={text}") == days
    assert warnings(caplog) == []


@pytest.mark.parametrize(("text", "days"), [("1d", 1), ("INF", FOR_EVER)])
def test_a_new_database_takes_the_files_retention(record, caplog, text, days):
    assert record(f"retention_duration={text}") == days
    assert warnings(caplog) == []


@pytest.mark.parametrize("place", ["argument", "environment", "file"])
def test_gpumons_own_setting_shortens_a_retention(server, database, record, monkeypatch, place):
    server.create(database, FOR_EVER)
    if place == "environment":
        monkeypatch.setenv("GPUMON_RETENTION_DURATION", "2d")
    lines = "retention_duration=1d\n" + "GPUMON_RETENTION_DURATION=2d" * (place == "file")
    assert record(lines, retention_duration="2d" if place == "argument" else None) == 2


@pytest.mark.parametrize("server", [2, 3], indirect=True)
@pytest.mark.parametrize("text", ["1d", "90d"])
def test_a_retention_that_cannot_be_read_stays(server, database, record, caplog, text):
    server.create(database, 30)
    server.is_readable = False
    assert record(f"retention_duration={text}") == 30
    assert len(warnings(caplog)) == 1


@pytest.mark.parametrize("server", [1], indirect=True)
def test_a_login_that_may_only_write_leaves_the_retention(server, influx, database, record):
    server.create(database, 30)
    influx.query(f"CREATE USER {database} WITH PASSWORD 'pw'")
    influx.query(f"GRANT WRITE ON {database} TO {database}")
    assert record("retention_duration=90d", username=database) == 30


@pytest.mark.parametrize("server", [1], indirect=True)
def test_a_dropped_database_is_made_again_with_the_files_retention(
    server, influx, database, writer
):
    server.create(database, 30)
    Path(".env").write_text("ip_or_url=127.0.0.1\nretention_duration=1d\n")
    client = writer(server.url, database=database)
    client.write(1)
    client.drain()
    influx.query(f"DROP DATABASE {database}")
    client.write(2)
    client.drain()
    assert server.days(database) == 1
