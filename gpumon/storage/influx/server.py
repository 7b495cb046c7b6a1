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
GATEWAY_STATUSES = (502, 503, 504)  # a proxy has no answer from the server behind it
_REDIRECTS = (301, 302, 303, 307, 308)
# A redirect's target, without a login and without what gpumon adds to the server's URL.
_TARGET = re.compile(
    r"(\w+://)?(?:[^/]*@)?([^?#]*?)(?:/(?:write|query|ping|api/v\d/[^?#]*))?(?:[?#].*)?$"
)
_PROXY_REMEDIES = {
    **dict.fromkeys(
        _REDIRECTS, "gpumon follows no redirect: if that is the server, give it as --host."
    ),
    407: "Put the proxy's login into --proxy, as http://USER:PASSWORD@HOST:PORT.",
    413: "Raise the limit on a request's size, which in nginx is client_max_body_size.",
    502: "A proxy cannot reach the server. Check that the server runs.",
    504: "A proxy gave up waiting. Raise its timeout, which in nginx is proxy_read_timeout.",
}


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
            raise Failure(self.refusal(reply), cause=reply.status)
        return list(result.get("series", []))

    def refusal(self, reply: Reply, remedy: str = "") -> str:
        """Returns the message for a failed request.

        `remedy` is given unless the status itself points to the login or to a proxy.
        """
        remedy = (_PROXY_REMEDIES | {401: self.endpoint.login_remedy}).get(reply.status, remedy)
        if reply.status == 403:
            remedy += f" {self.endpoint.login_origin}"
        elif reply.status in (200, 404, 407, *_REDIRECTS) and not reply.result():
            remedy += f" {self.endpoint.address_origin}"
        return f"{self.endpoint.url} answered {self.explain(reply)}. {remedy}".rstrip()

    def read_refusal(self, reply: Reply, remedy: str) -> str:
        """Returns the message for a failed query, which may simply have taken too long."""
        message = self.refusal(reply, remedy)
        return f"{message} Or ask for a shorter period." if reply.status == 504 else message

    def explain(self, reply: Reply) -> str:
        """Returns the reply as one printable line, without the password or token."""
        parsed = reply.json()
        text = parsed.get("error") or parsed.get("message") or reply.result().get("error")
        if reply.status in _REDIRECTS:
            target = _TARGET.sub(r"\1\2", reply.headers.get("Location", "")[:2000], count=1)
            text = f"a redirect to {target or 'another address'}"
        elif not text:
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

    def move_to(self, url: str) -> None:
        """Sends later requests to another URL. No request may be running."""
        self.close()
        self.endpoint, self._servers, self._free = self.endpoint._replace(url=url), [], []

    def close(self) -> None:
        for server in list(self._servers):
            server.close()
