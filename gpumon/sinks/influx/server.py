"""HTTP to InfluxDB 1, 2 or 3, or VictoriaMetrics. Importing this takes 0.2 s and 30 MiB."""

import contextlib
import gzip
import io
import json
import re
import socket
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import urllib3
from influxdb_client import InfluxDBClient
from influxdb_client.rest import ApiException

from gpumon.errors import Failure
from gpumon.metrics import printable
from gpumon.settings import Endpoint

TIMEOUT = 10.0
MAX_REPLY_BYTES = 1_000_000
LOGIN_REMEDY = "Check the user name and the password or token."


class Unreachable(Failure):
    def __init__(self, message: str, cut_off: bool = False) -> None:
        super().__init__(message)
        self.cut_off = cut_off  # the server hung up on a request


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> dict[str, Any]:
        try:
            parsed = json.loads(self.body)
        except (ValueError, RecursionError):
            return {}
        return parsed if isinstance(parsed, dict) else {}

    def result(self) -> dict[str, Any]:
        """Of a query's first statement; empty if this is no answer to a query."""
        match self.json():
            case {"results": [dict() as first, *_]}:
                return first
        return {}


class Server:
    def __init__(
        self, endpoint: Endpoint, timeout: float = TIMEOUT, max_reply: int = MAX_REPLY_BYTES
    ) -> None:
        self.endpoint = endpoint
        is_login = not endpoint.token and bool(endpoint.username or endpoint.password)
        login = f"{endpoint.username or 'gpumon'}:{endpoint.password or ''}"
        self._client = InfluxDBClient(
            endpoint.url,
            token=login if is_login else endpoint.token,
            auth_basic=is_login,
            timeout=timeout * 1000,
            ssl_ca_cert=endpoint.ca_cert and str(endpoint.ca_cert),
        )
        pool = self._client.api_client.rest_client.pool_manager.connection_from_url(endpoint.url)
        self._guard = _ReplyGuard(timeout, max_reply)
        pool.ConnectionCls = self._guard.wrap(pool.ConnectionCls)

    def request(
        self,
        method: str,
        path: str,
        parameters: Mapping[str, str] = {},
        body: object = b"",
        headers: Mapping[str, str] = {},
    ) -> Reply:
        """A body that is not bytes is sent as JSON."""
        kind = "text/plain; charset=utf-8" if isinstance(body, bytes) else "application/json"
        try:
            response = self._client.api_client.call_api(
                path,
                method,
                query_params=list(parameters.items()),
                header_params={"Content-Type": kind, **headers},
                body=body,
                _preload_content=False,
                _return_http_data_only=True,
            )
        except ApiException as error:
            if not error.status:
                raise Unreachable(
                    f"No TLS connection to {self.endpoint.url}: {error.reason.splitlines()[-1]}."
                    " Check that it speaks HTTPS; for a private CA, give --ca_cert."
                ) from None
            response = error.response
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unreachable(
                f"Cannot reach {self.endpoint.url}: {_cause(error)}."
                " Check the address, and that the server runs.",
                cut_off=isinstance(error, urllib3.exceptions.ProtocolError),
            ) from None
        reply = Reply(response.status, response.headers, response.data or b"")
        response.release_conn()
        return reply

    def write(self, lines: list[bytes]) -> Reply:
        parameters = {"db": self.endpoint.database, "precision": "ns"}
        body = gzip.compress(b"".join(lines), 1)
        return self.request("POST", "/write", parameters, body, {"Content-Encoding": "gzip"})

    def query(self, influxql: str) -> list[dict[str, Any]]:
        """The series of one statement, with times in ns."""
        parameters = {"db": self.endpoint.database, "epoch": "ns", "q": influxql}
        reply = self.request("POST", "/query", parameters)
        result = reply.result()
        if reply.status != 200 or not result or "error" in result:
            remedy = f" {LOGIN_REMEDY}" if reply.status == 401 else ""
            raise Failure(f"{self.endpoint.url} answered {self.explain(reply)}.{remedy}")
        return list(result.get("series", []))

    def explain(self, reply: Reply) -> str:
        """The reply in one line that is safe to log."""
        parsed = reply.json()
        text = parsed.get("error") or parsed.get("message") or reply.result().get("error")
        if not text:
            text = reply.body[:2000].decode(errors="replace").strip()
            text = "a web page" if text.startswith("<") else text
        for secret in filter(None, (self.endpoint.password, self.endpoint.token)):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", str(text))
        return printable(f"HTTP {reply.status}: {text}"[:400].rstrip(": ."))

    def close(self) -> None:
        """Also breaks off a request that another thread is waiting for."""
        self._guard.hang_up()
        self._client.api_client.rest_client.pool_manager.clear()


class _ReplyGuard:
    """urllib3 limits each read, not the whole reply, so one that never ends would never return."""

    def __init__(self, timeout: float, max_bytes: int) -> None:
        self._timeout, self._max_bytes = timeout, max_bytes
        self._socket: socket.socket | None = None

    def hang_up(self) -> None:
        waiting, self._socket = self._socket, None
        if waiting:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(waiting, socket.SHUT_RDWR)  # below any TLS layer

    def wrap(self, connection_class: Any) -> type:
        def getresponse(connection: Any) -> urllib3.HTTPResponse:
            self._socket = connection.sock
            timer = threading.Timer(self._timeout, self.hang_up)
            timer.daemon = True
            timer.start()
            try:
                response = connection_class.getresponse(connection)
                body = response.read(self._max_bytes)
                if not response.isclosed():
                    connection.close()
            finally:
                timer.cancel()
                timer.join()
                was_cut, self._socket = self._socket is None, None
                if was_cut:  # half a reply can look like a whole one
                    connection.close()
                    raise TimeoutError
            return urllib3.HTTPResponse(
                io.BytesIO(body),
                {k: v for k, v in response.headers.items() if not k.lower().startswith("content-")},
                response.status,
                preload_content=False,
            )

        return type(connection_class.__name__, (connection_class,), {"getresponse": getresponse})


def _cause(error: BaseException) -> str:
    if isinstance(error, urllib3.exceptions.NewConnectionError):
        return str(getattr(error.__cause__, "strerror", None) or "no connection").lower()
    if isinstance(error, urllib3.exceptions.TimeoutError):
        return "no answer in time"
    return "the connection was broken off"
