"""Each question closes its sockets, files and threads. `benchmarks serve_soak` measures memory."""

import contextlib
import gc
import socket
import weakref

import psutil
import pytest

from gpumon.config.settings import load_settings
from gpumon.model.errors import Failure
from gpumon.storage.choice import open_reader
from gpumon.storage.influx.client import Client, Unreachable
from gpumon.web import query_service
from gpumon.web.cache import Cache
from gpumon.web.errors import HttpError, not_found
from tests.stores import Store
from tests.support import wait_for
from tests.web.client import client_of, get, serve, write_fleet

QUESTIONS = ("/usage?", "/host?name=node1&", "/api/v1/jobs?", "/usage?by=nothing&", "/host?name=x&")
INFLUXDB_PING = (204, "", {"X-Influxdb-Version": "1.8.10"})


@pytest.fixture
def without_collector():
    """The garbage collector would close some of what the code has left open."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def client_sockets(monkeypatch):
    """Gives a function that counts the connections that this test has made and not yet closed."""
    made, connect = weakref.WeakSet(), socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda own, to: made.add(own) or connect(own, to))
    return lambda: sum(each.fileno() >= 0 for each in list(made))


def never_ending(server):
    def write(wire):
        wire.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{")
        server.closing.wait()

    return write


def test_serve_keeps_no_descriptor_or_thread_of_a_question(gpumon, store):
    write_fleet(store)
    running = serve(gpumon, *store.arguments)
    process = psutil.Process(running.pid)
    descriptors, threads = process.num_fds(), process.num_threads()
    paths = [f"{path}since={600 + n}s" for n in range(6) for path in QUESTIONS]
    assert {get(running.port, path).status for path in ["/", *paths]} == {200, 400, 404}
    wait_for(lambda: process.num_fds() <= descriptors)
    wait_for(lambda: process.num_threads() <= threads)


@pytest.mark.parametrize("fault", ["refusal", "nonsense", "hang-up", "time-out"])
def test_a_failed_question_leaves_no_socket(
    scripted, tmp_path, monkeypatch, without_collector, client_sockets, fault
):
    monkeypatch.setattr(query_service, "OTHER_TIMEOUT", 0.3)
    reply = {
        "refusal": (500, {"error": "no"}, {}),
        "nonsense": (200, "{", {}),
        "hang-up": lambda wire: None,
        "time-out": never_ending(scripted),
    }[fault]
    scripted.answer = lambda request: INFLUXDB_PING if request.path == "/ping" else reply
    client = client_of(Store(tmp_path), host=scripted.url)
    assert {client.get(path).status_code for path in QUESTIONS} <= {400, 503}
    assert "/query" in {request.path for request in scripted.requests}
    wait_for(lambda: client_sockets() == 0)


def test_a_reader_that_cannot_be_opened_leaves_no_socket(
    scripted, without_collector, client_sockets
):
    ping = (204, "", {"X-Server-Hostname": "victoria"})
    scripted.answer = lambda request: ping if request.path == "/ping" else (503, "busy", {})
    with pytest.raises(Failure) as caught:  # its traceback keeps the clients alive
        open_reader(load_settings({"host": scripted.url}))
    assert caught.value.cause == 503
    assert client_sockets() == 0


def test_a_closed_client_has_no_socket_and_opens_no_other(
    scripted, without_collector, client_sockets
):
    client = Client(load_settings({"host": scripted.url}).endpoint)
    client.request("GET", "/ping")
    assert client_sockets() == 1
    client.close()
    assert client_sockets() == 0
    with pytest.raises(Unreachable):
        client.request("GET", "/ping")


def test_a_client_that_is_not_closed_can_be_collected(scripted, client_sockets):
    Client(load_settings({"host": scripted.url}).endpoint).request("GET", "/ping")
    gc.collect()
    assert client_sockets() == 0


@pytest.mark.parametrize("make_error", [lambda: not_found("No."), ZeroDivisionError])
def test_cached_errors_keep_no_evicted_answer_alive(make_error):
    class Answer:
        pass

    def fail():
        raise make_error()

    cache, answers = Cache(3600, max_entries=4), weakref.WeakSet()
    for number in range(50):
        answers.add(cache.get(("answer", number), Answer))
        with contextlib.suppress(HttpError, ZeroDivisionError):
            cache.get(("error", number), fail)
    gc.collect()
    assert len(answers) == 2
