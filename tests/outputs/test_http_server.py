"""The HTTP server keeps listening through errors with new connections."""

import contextlib
import errno
import socket

import pytest
from waitress.channel import HTTPChannel

from gpumon.outputs import http_server
from gpumon.outputs.http_server import HttpServer
from tests.support import free_port
from tests.web.client import get


@pytest.fixture
def port():
    def application(_, start_response):
        start_response("200 OK", [])
        return [b"ok"]

    with contextlib.closing(HttpServer(application, ("127.0.0.1", port := free_port()), "", 1)):
        yield port


def fail_once(monkeypatch, owner, name, number):
    usual = getattr(owner, name)

    def failing(*_, **__):
        monkeypatch.setattr(owner, name, usual)
        raise OSError(number, "failed")

    monkeypatch.setattr(owner, name, failing)


def test_an_error_with_one_connection_does_not_close_the_port(port, monkeypatch):
    fail_once(monkeypatch, HTTPChannel, "__init__", errno.ENOMEM)
    with pytest.raises(ConnectionError):
        get(port, "/")
    assert get(port, "/").text == "ok"


def test_without_descriptors_it_pauses_and_then_accepts_the_visitor(port, monkeypatch):
    pauses = []
    monkeypatch.setattr(http_server, "time", type("", (), {"sleep": pauses.append}))
    fail_once(monkeypatch, socket.socket, "accept", errno.EMFILE)
    assert get(port, "/").text == "ok"
    assert pauses == [http_server.ACCEPT_RETRY_SECONDS]
