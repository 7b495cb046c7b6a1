"""Serves a WSGI application with few threads, and so that idle clients cost others nothing."""

import logging
import socket
import threading
from collections.abc import Callable
from typing import Any

from waitress import wasyncore
from waitress.server import TcpWSGIServer

from gpumon.model.errors import Failure

MAX_CONNECTIONS = 200
IDLE_SECONDS = 30
MAX_REQUEST_BYTES = 32_768


class _EvictingServer(TcpWSGIServer):  # type: ignore[misc]
    """At its limit waitress stops accepting. This drops the longest idle connection instead."""

    def handle_accept(self) -> None:
        channels = list(self.active_channels.values())
        idle = [channel for channel in channels if not channel.requests]
        if len(channels) >= MAX_CONNECTIONS and idle:
            min(idle, key=lambda channel: channel.last_activity).handle_close()
        super().handle_accept()


class HttpServer:
    """It listens from the start. `option` names it in messages."""

    def __init__(
        self, application: Callable[..., Any], listener: tuple[str, int], option: str, threads: int
    ) -> None:
        address, port = listener
        try:
            family, *_, where = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
            listening = socket.create_server(where, family=family)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise Failure(
                f"{option}: cannot listen on {address}, port {port}: {cause}."
                " Give a free port and an address of this machine."
            ) from None
        logging.getLogger("waitress").setLevel(logging.CRITICAL)  # it reports each bad client
        self._sockets: dict[int, Any] = {}
        self._server = _EvictingServer(
            application,
            self._sockets,
            _sock=listening,
            bind_socket=False,
            sockinfo=(family, socket.SOCK_STREAM, 0, where),
            threads=threads,
            connection_limit=2 * MAX_CONNECTIONS,
            channel_timeout=IDLE_SECONDS,
            cleanup_interval=IDLE_SECONDS // 3,
            max_request_header_size=MAX_REQUEST_BYTES,
            max_request_body_size=MAX_REQUEST_BYTES,
            asyncore_use_poll=True,
            asyncore_loop_timeout=IDLE_SECONDS // 3,
            ident="gpumon",
        )
        self._thread = threading.Thread(target=self._server.run, name="gpumon-http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._sockets))
        self._server.task_dispatcher.set_thread_count(0)
        self._thread.join(0.2)
