"""Draws four live windows on a Visdom server, through its HTTP interface."""

import contextlib
import html
import http.client
import json
import os
import socket
import threading
import time
from collections import deque
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote

from gpumon.model.catalogue import GPU, HOST
from gpumon.model.errors import Failure, UsageError, WarnOnce, cause_of
from gpumon.model.points import Point
from gpumon.storage.store import Status, Store

PORT = 8097
CONNECT_SECONDS, REPLY_SECONDS = 1.5, 10.0
PAUSE_SECONDS, RETRY_SECONDS = 0.5, 2.0
MAX_WAITING = 10_000  # the most values of one curve that wait for the server
GPU_WINDOWS = {
    "GPU Usage": "utilization_percent",
    "GPU Memory": "memory_used_percent",
    "GPU Temperature (in °C)": "temperature_celsius",
}
HOST_WINDOW = "CPU/RAM Usage"
HOST_CURVES = {"cpu": "cpu_percent", "ram": "memory_used_percent"}
_WINDOWS = (*GPU_WINDOWS, HOST_WINDOW)

Values = list[tuple[int, float | None]]  # the tick's number and the value; None is a gap


class _Curve(NamedTuple):
    window: str
    name: str


class Visdom(Store):
    """A store that sends values to Visdom on its own thread. `close` can abort a request."""

    def __init__(self, url: SplitResult) -> None:
        self._server = _VisdomClient(url)
        self._waiting: dict[_Curve, deque[tuple[int, float | None]]] = {}
        self._lock = threading.Lock()
        self._tick, self._tick_ns = -1, 0
        self._stored = self._dropped = 0
        self._outage = WarnOnce()
        self._has_new_values, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpumon-visdom", daemon=True)

    def store(self, points: list[Point]) -> None:
        with self._lock:
            for point in points:
                if (values := _values(point)) and point.time_ns != self._tick_ns:
                    self._tick, self._tick_ns = self._tick + 1, point.time_ns
                for curve, value in values.items():
                    waiting = self._waiting.setdefault(curve, deque(maxlen=MAX_WAITING))
                    self._dropped += len(waiting) == MAX_WAITING
                    waiting.append((self._tick, value))
        self._has_new_values.set()
        if self._thread.ident is None:
            self._thread.start()

    def close(self, deadline: float) -> None:
        self._server.deadline = deadline
        self._closing.set()
        self._has_new_values.set()
        if self._thread.ident:
            self._thread.join(max(0, deadline - time.monotonic()))
            self._server.hang_up()
            self._thread.join(0.2)
        with self._lock:
            self._dropped += sum(map(len, self._waiting.values()))

    def status(self) -> Status:
        where = f"Visdom at {self._server.url}"
        return Status(where, self._stored, self._dropped, problem=self._outage.message)

    def _run(self) -> None:
        is_last_try = False
        while not is_last_try:
            self._has_new_values.wait()
            self._has_new_values.clear()
            is_last_try = self._closing.is_set()
            try:
                self._send_waiting()
            except Failure as error:
                self._outage.begin(f"{error} Recording goes on.", cause_of(error))
                self._has_new_values.set()
            self._closing.wait(RETRY_SECONDS if self._outage.message else PAUSE_SECONDS)
            if self._closing.is_set():
                self._has_new_values.set()
        self._server.disconnect()

    def _send_waiting(self) -> None:
        with self._lock:
            batch = {curve: list(values) for curve, values in self._waiting.items() if values}
        for curve, values in batch.items():
            self._server.append(curve, values)
            with self._lock:
                waiting = self._waiting[curve]
                while waiting and waiting[0][0] <= values[-1][0]:
                    waiting.popleft()
            self._stored += len(values)
            self._outage.end(f"Visdom at {self._server.url} answers again.")


def _values(point: Point) -> dict[_Curve, float | None]:
    if point.measurement == HOST:
        return {_Curve(HOST_WINDOW, n): point.fields.get(f) for n, f in HOST_CURVES.items()}
    if point.measurement == GPU and (model := point.tag("model")):
        name = html.escape(f"{point.tag('gpu')}: {model}", quote=False)  # Plotly reads HTML
        return {_Curve(title, name): point.fields.get(f) for title, f in GPU_WINDOWS.items()}
    return {}


class _VisdomClient:
    def __init__(self, url: SplitResult) -> None:
        if url.username or url.password:
            raise UsageError("gpumon cannot log in to Visdom. Give a URL with no user or password.")
        base, _, environment = url.path.rstrip("/").partition("/env/")
        self._base = quote(base, safe="/%:")
        self._environment = unquote(environment).replace("/", "_") or "main"
        self._has_environment = False
        self._prefix = f"gpumon-{os.urandom(4).hex()}"  # each recording has windows of its own
        is_tls = url.scheme == "https"
        port = url.port or (443 if is_tls else PORT)
        connect = http.client.HTTPSConnection if is_tls else http.client.HTTPConnection
        self._connection = connect(str(url.hostname), port, timeout=CONNECT_SECONDS)
        self._socket: socket.socket | None = None
        self.url = f"{url.scheme or 'http'}://{url.netloc}{'' if url.port else f':{port}'}{base}"
        self.deadline = float("inf")

    def append(self, curve: _Curve, values: Values) -> None:
        if not self._has_environment:
            self._post(f"/env/{quote(self._environment)}", {})
            self._has_environment = True
        window = f"{self._prefix}-{_WINDOWS.index(curve.window)}"
        ticks, readings = zip(*values, strict=True)
        line = {"type": "scatter", "mode": "lines", "name": curve.name, "x": ticks, "y": readings}
        options = {"title": curve.window, "width": 600, "height": 500, "showlegend": True}
        layout = {"title": curve.window, "showlegend": True}
        update = {"win": window, "name": curve.name, "append": True, "data": [line]}
        if self._post("/update", update | {"opts": options, "layout": layout}) != window.encode():
            raise self._failure("it does not answer as Visdom does", cause=200)

    def hang_up(self) -> None:
        """Aborts a running request. Another thread calls this."""
        if sock := self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # bypasses the TLS layer

    def disconnect(self) -> None:
        self._connection.close()

    def _post(self, path: str, content: dict[str, object]) -> bytes:
        connection, body = self._connection, json.dumps({"eid": self._environment, **content})
        try:
            # Connecting cannot be aborted, so it must end by the deadline.
            if (seconds_left := self.deadline - time.monotonic()) <= 0:
                raise TimeoutError("timed out")
            if not connection.sock:
                connection.timeout = min(CONNECT_SECONDS, seconds_left)
                connection.connect()
                self._socket = connection.sock
                connection.sock.settimeout(REPLY_SECONDS)
            connection.request("POST", self._base + path, body.encode())
            reply = connection.getresponse()
            answer = reply.read(1000)
        except (OSError, http.client.HTTPException) as error:
            text = getattr(error, "strerror", None) or "no answer"
            raise self._failure(text, cause=getattr(error, "errno", None)) from None
        if not reply.isclosed():
            reply.close()
            connection.close()
        if reply.status != 200:
            raise self._failure(f"it answered HTTP {reply.status}", cause=reply.status)
        return answer

    def _failure(self, text: str, cause: int | None) -> Failure:
        """Drops the connection, and returns the error. `cause` is an HTTP status or an errno."""
        self.disconnect()
        self._has_environment = False  # the server may have been restarted
        return Failure(
            f"Cannot draw on {self.url}: {text}. Check the address, and that Visdom runs"
            " without a login.",
            cause,
        )
