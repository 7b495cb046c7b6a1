"""Sends writes and queries to InfluxDB 1, 2 or 3, or to VictoriaMetrics."""

import contextlib
import gzip
import re
from collections.abc import Iterator
from typing import Any

from gpumon.config.settings import Endpoint
from gpumon.model.errors import Failure
from gpumon.model.points import printable
from gpumon.storage.influx.client import Client, Reply

MAX_READ_BYTES = 256 * 2**20
# A refusal quotes the whole query. In a shortened message, that would hide the missing permission.
_QUOTED_QUERY = re.compile(r" to execute statement '.*'(?=, requires )")


class Server(Client):
    def write(self, lines: list[bytes]) -> Reply:
        parameters = {"db": self.endpoint.database, "precision": "ns"}
        body = gzip.compress(b"".join(lines), 1)
        return self.request("POST", "/write", parameters, body, {"Content-Encoding": "gzip"})

    def query(self, influxql: str) -> list[dict[str, Any]]:
        """Runs one statement and returns its series, with times in nanoseconds."""
        parameters = {"db": self.endpoint.database, "epoch": "ns"}
        reply = self.request("POST", "/query", parameters, form={"q": influxql})
        result = reply.result()
        if reply.status != 200 or not result or "error" in result:
            remedy = f" {self.endpoint.login_remedy}" if reply.status == 401 else ""
            message = f"{self.endpoint.url} answered {self.explain(reply)}.{remedy}"
            raise Failure(message, cause=reply.status)
        return list(result.get("series", []))

    def explain(self, reply: Reply) -> str:
        """Returns the reply as one printable line, without the password or token."""
        parsed = reply.json()
        text = parsed.get("error") or parsed.get("message") or reply.result().get("error")
        if not text:
            text = reply.body[:2000].decode(errors="replace").strip()
            text = "a web page" if text.startswith("<") else text
        text = _QUOTED_QUERY.sub("", str(text))
        for secret in filter(None, (self.endpoint.password, self.endpoint.token)):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return printable(f"HTTP {reply.status}: {text}"[:400].rstrip(": ."))


class ServerPool:
    """Gives each running request of a reader its own Server, so that `close` can abort them all."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.endpoint, self._timeout = endpoint, timeout
        self._servers: list[Server] = []
        self._free: list[Server] = []

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Server]:
        try:
            server = self._free.pop()
        except IndexError:
            server = Server(self.endpoint, self._timeout, MAX_READ_BYTES)
            self._servers.append(server)
        try:
            yield server
        finally:
            self._free.append(server)

    def close(self) -> None:
        for server in list(self._servers):
            server.close()
