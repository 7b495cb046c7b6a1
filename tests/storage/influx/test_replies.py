"""Replies of InfluxDB 2 and 3, newer VictoriaMetrics and proxies, from a scripted server."""

import contextlib
import errno
import logging
import re
import subprocess
import sys
import threading

import psutil
import pytest

from gpumon.config.settings import load_settings
from gpumon.model.errors import Failure, cause_of
from gpumon.storage.influx import admin, spool, texts
from gpumon.storage.influx.client import NetworkFault, Unreachable
from gpumon.storage.influx.delivery import CannotCreateDatabase, Delivery, TryLater
from gpumon.storage.influx.server import Server
from tests.later_influx import LaterInflux
from tests.support import free_port, wait_for


def numbers(scripted):
    gpus = (line for line in scripted.accepted if line.startswith("s,"))
    return [int(line.partition("sm_clock_mhz=")[2].partition("i")[0]) for line in gpus]


@pytest.mark.parametrize(
    "reply",
    [
        (200, "<html>Sign in</html>", {}),
        (302, "", {"Location": "/login"}),
        (400, "unsupported path requested", {}),
        (400, {"error": "node is stopped"}, {}),
        (403, {"message": "token is inactive"}, {}),
        (404, "404 page not found", {}),
        (413, "", {}),
        (429, "slow down", {"Retry-After": "0"}),
        (500, {"error": "engine: cache-max-memory-size exceeded"}, {}),
        (500, {"results": 7}, {}),
        (503, "read-only", {"Retry-After": "soon"}),
    ],
)
def test_a_server_that_takes_nothing_loses_nothing(scripted, writer, reply):
    scripted.answer = lambda request: reply
    client = writer(scripted.url)
    client.write(1, 2, 3)
    assert f"HTTP {reply[0]}" in wait_for(lambda: client.status.problem)
    scripted.answer = lambda request: None
    client.drain()
    assert (sorted(numbers(scripted)), client.status.dropped) == ([1, 2, 3], 0)


@pytest.mark.parametrize(
    "refusal",
    [
        (400, {"code": "invalid", "message": "unable to parse 'x': bad timestamp"}, {}),
        (400, {"error": "partial write of line protocol occurred"}, {}),
        (500, {"error": "parsing failed for write_lp endpoint"}, {}),
        (422, {"error": "would exceed the number of columns"}, {}),
        (413, "", {}),
    ],
)
def test_where_one_line_spoils_its_batch_only_that_line_goes(scripted, writer, refusal):
    scripted.answer = lambda request: refusal if b"sm_clock_mhz=13i" in request.body else None
    client = writer(scripted.url)
    client.write(*range(40))
    client.drain()
    assert sorted(numbers(scripted)) == [n for n in range(40) if n != 13]
    assert (client.status.stored, client.status.dropped) == (79, 1)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (422, "failure writing points to database: partial write: field type conflict dropped=2"),
        (400, "partial write: dropped 2 points outside retention policy of duration 1h"),
        (500, "partial write: points beyond retention policy dropped=2"),
    ],
)
def test_a_partial_write_is_counted_and_not_sent_again(scripted, writer, status, message):
    scripted.answer = lambda request: (status, {"message": message}, {})
    client = writer(scripted.url)
    client.write(1, 2, 3)
    client.drain()
    assert (len(scripted.requests), client.status.stored, client.status.dropped) == (1, 4, 2)


@pytest.mark.parametrize("refusal", [(400, "too big data size", {}), lambda wire: None])
def test_other_ways_to_say_too_large(scripted, writer, refusal):
    scripted.answer = lambda request: refusal if len(request.lines) > 300 else None
    client = writer(scripted.url)
    client.write(*range(500))
    client.drain()
    assert sorted(numbers(scripted)) == list(range(500))


def test_fresh_points_go_before_the_backlog(scripted, writer, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 1)
    scripted.answer = lambda request: (503, "", {"Retry-After": "60"})
    client = writer(scripted.url)
    for number in range(20):
        client.write(number)
    wait_for(lambda: client.status.problem)
    scripted.answer = lambda request: None
    assert len(scripted.requests) == 1  # it keeps to Retry-After until it is closed
    client.close(30)
    assert numbers(scripted)[0] == 19
    assert sorted(numbers(scripted)) == list(range(20))


def test_a_long_backlog_goes_two_requests_at_a_time(scripted, writer, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 1)
    scripted.answer = lambda request: (503, "", {"Retry-After": "60"})
    client, both = writer(scripted.url), threading.Barrier(2, timeout=30)
    for number in range(20):
        client.write(number)
    wait_for(lambda: client.status.problem)

    def answer(request):
        if re.search(rb"sm_clock_mhz=1[78]i", request.body):
            both.wait()

    scripted.answer = answer
    client.close(60)
    assert not both.broken
    assert (sorted(numbers(scripted)), client.status.stored) == (list(range(20)), 40)


def test_an_error_reply_leaves_the_users_logging_alone(scripted):
    scripted.answer = lambda request: (401, {"error": "authorization failed"}, {})
    script = (
        "import logging, sys; from gpumon.config.settings import load_settings\n"
        "from gpumon.storage.influx.server import Server\n"
        "server = Server(load_settings({'host': sys.argv[1]}).endpoint)\n"
        "print(server.write([]).status, logging.root.handlers)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, scripted.url]) == b"401 []\n"


@pytest.mark.parametrize(
    ("start", "more"),
    [
        (b"", b""),
        (b"HTTP/1.1 204 No Content\r\nX-Slow: ", b"x"),
        (b"HTTP/1.1 500 Error\r\nContent-Length: 999999\r\n\r\n", b"x"),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 500_000),
    ],
    ids=["silent", "headers", "body", "flood"],
)
def test_a_reply_that_never_ends_is_no_acknowledgement(scripted, start, more):
    def endless(wire):
        wire.write(start)
        while not scripted.closing.wait(0.02):
            wire.write(more)

    scripted.answer = lambda request: endless
    server = Server(load_settings({"host": scripted.url}).endpoint, timeout=0.5)
    with pytest.raises(Unreachable) as caught:
        server.write([b"m v=1\n"])
    assert caught.value.cause in (NetworkFault.TIMEOUT, NetworkFault.REPLY_TOO_LONG)
    scripted.answer = lambda request: None
    wait_for(lambda: server.write([b"m v=2\n"]).status == 204)


def test_a_token_and_a_path_reach_the_server_and_no_message(scripted, writer, caplog):
    scripted.answer = lambda request: (403, f"bad: {request.headers['Authorization']}", {})
    client = writer(scripted.url + "/insert/0/influx", token="t0k3n==")
    client.write(1)
    wait_for(lambda: client.status.problem)
    assert scripted.requests[0].path == "/insert/0/influx/write"
    assert scripted.requests[0].headers["Authorization"] == "Token t0k3n=="
    wait_for(lambda: "Token ***" in caplog.text)
    assert "t0k3n" not in caplog.text


@pytest.mark.parametrize("generation", [2, 3])
def test_later_servers_get_each_retention_in_turn(influx, database, writer, caplog, generation):
    with contextlib.closing(LaterInflux(influx, generation)) as server:
        for text, seconds in {"2h": 7200, "INF": 0, "3d": 3 * 86_400}.items():
            client = writer(server.url, database=database, retention_duration=text)
            client.write(1)
            client.drain()
            assert server.retentions == {database: seconds}
        assert numbers(server) == [1, 1, 1]
        assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def cause_of_failed_write(url, **options):
    with contextlib.closing(Server(load_settings({"host": url, **options}).endpoint)) as server:
        with pytest.raises(Failure) as caught:
            Delivery(server, None, None).send([b"m v=1\n"], None)
        return cause_of(caught.value)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((503, "busy for 7 s", {}), (TryLater, 503, None)),
        ((503, "request 4f2a failed", {}), (TryLater, 503, None)),
        ((403, "forbidden", {}), (TryLater, 403, None)),
        ((404, "no such page", {}), (TryLater, 404, None)),
        ((404, "database not found", {}), (CannotCreateDatabase, 404, None)),
        (lambda wire: None, (Unreachable, NetworkFault.HUNG_UP, None)),
    ],
)
def test_a_failed_write_has_a_cause_that_does_not_depend_on_the_wording(scripted, reply, cause):
    scripted.answer = lambda request: reply
    assert cause_of_failed_write(scripted.url) == cause


def test_each_kind_of_network_failure_has_its_own_cause(scripted):
    nobody = f"127.0.0.1:{free_port()}"
    assert cause_of_failed_write(nobody)[1:] == (NetworkFault.NO_CONNECTION, errno.ECONNREFUSED)
    assert cause_of_failed_write(scripted.url, proxy=nobody)[1] is NetworkFault.NO_PROXY_CONNECTION
    tunnel = cause_of_failed_write(f"https://{nobody}", proxy=scripted.url)  # it knows no CONNECT
    assert tunnel[1] is NetworkFault.PROXY_REFUSAL


def test_a_call_with_the_password_as_token_leaves_no_connection_open(scripted):
    scripted.answer = lambda request: (200, {"token": request.headers["Authorization"]}, {})
    endpoint = load_settings({"host": scripted.url, "password": "pw"}).endpoint
    with contextlib.closing(Server(endpoint)) as server:
        client = admin.with_token(server)
        assert client.request("GET", "/api/v2/orgs").json() == {"token": "Token pw"}
        wait_for(lambda: not connections_to(scripted.server_port))


def connections_to(port):
    return [each for each in psutil.Process().net_connections() if each.raddr[1:] == (port,)]


def test_texts_wait_while_the_server_cannot_say_what_it_is(scripted):
    answers = [(502, "", {}), (400, "`extra_label` query arg must have the format", {})]
    scripted.answer = lambda request: answers.pop(0) if not request.body else None
    with contextlib.closing(Server(load_settings({"host": scripted.url}).endpoint)) as server:
        delivery, lines = Delivery(server, None, None), [b'm text="a" 1000000\n']
        with pytest.raises(TryLater):
            delivery.send(lines, None)
        assert delivery.send(lines, None) == 1
    assert texts.LABEL in scripted.accepted[-1]
