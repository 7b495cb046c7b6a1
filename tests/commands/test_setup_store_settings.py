"""The settings that `setup --server` gives InfluxDB, on the real server."""

import errno
import socket

import pytest

from gpumon.commands.setup.program import packaged_file
from tests.servers import InfluxServer, ServerError
from tests.support import free_port

VARIABLES = dict(
    pair.split("=")
    for line in packaged_file("influxdb.conf").splitlines()
    if line.startswith("Environment=")
    for pair in line.removeprefix("Environment=").split()
)


def write_jobs(server, count, time_ns):
    server.write("db", [f"holder,job_id={job} seconds=1 {time_ns}" for job in range(count)])


def test_new_jobs_are_taken_in_earlier_and_in_new_shards(tmp_path, monkeypatch):
    limits = {"max-values-per-tag": 5, "max-series-per-database": 5}
    with InfluxServer(tmp_path, config={"data": limits}) as server:
        server.query("CREATE DATABASE db")
        write_jobs(server, 5, 1)
        with pytest.raises(ServerError, match="limit exceeded"):
            write_jobs(server, 10, 1)
        server.stop()
        for name, value in VARIABLES.items():
            if name.startswith("INFLUXDB_DATA_"):
                monkeypatch.setenv(name, value)
        server.start()
        write_jobs(server, 10, 1)
        write_jobs(server, 20, 10**18)
        assert server.query("SELECT sum(seconds) FROM holder", "db")[0]["sum"] == 30
    assert len(list(tmp_path.glob("data/db/autogen/*/index"))) == 1  # only tsi1 has this folder


def test_no_one_reaches_the_backup_port(tmp_path, monkeypatch):
    address, port = VARIABLES["INFLUXDB_BIND_ADDRESS"].partition(":")[0], free_port()
    monkeypatch.setenv("INFLUXDB_BIND_ADDRESS", f"{address}:{port}")
    with InfluxServer(tmp_path), socket.socket() as client:
        assert client.connect_ex((address, port)) == errno.ENETUNREACH
        with socket.socket() as second, pytest.raises(OSError, match="in use"):
            second.bind((address, port))
