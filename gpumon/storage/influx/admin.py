"""Identifies a server and creates a database. Servers differ in both."""

import re
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from gpumon.model.errors import Failure
from gpumon.storage.influx.client import Reply
from gpumon.storage.influx.server import Server

VICTORIA, PROMETHEUS = "VictoriaMetrics", "Prometheus"
_CLUSTER_PATH = re.compile(r"/(?:insert|select)/([^/]+)/(?:influx|prometheus)$")


class AdminFault(Enum):
    NO_SINGLE_ORGANIZATION = auto()
    UNSUPPORTED_SERVER = auto()


class Identity(NamedTuple):
    kind: str
    version: str
    clock: float | None  # the server's time in whole seconds since 1970

    @property
    def generation(self) -> str:
        """InfluxDB's major version, or an empty string for other servers."""
        return self.version.partition(".")[0] if self.kind == "InfluxDB" else ""


def identify(server: Server) -> Identity:
    reply = server.request("GET", "/ping")
    try:
        clock = parsedate_to_datetime(reply.headers.get("Date", "")).timestamp()
    except ValueError:
        clock = None
    if is_from_victoria(reply) or _CLUSTER_PATH.search(server.endpoint.url):
        return Identity(VICTORIA, "", clock)
    if version := reply.headers.get("X-Influxdb-Version") or reply.json().get("version"):
        return Identity("InfluxDB", str(version).lstrip("v"), clock)
    if reply.status == 404:  # Prometheus has no /ping
        match server.request("GET", "/api/v1/status/buildinfo").json():
            case {"data": {"version": str(version)}}:
                return Identity(PROMETHEUS, version, clock)
    return Identity("an unknown server", "", clock)


def is_from_victoria(reply: Reply) -> bool:
    """Returns whether VictoriaMetrics sent the reply. It also sends InfluxDB's version header."""
    return "X-Server-Hostname" in reply.headers


def is_vmauth_refusal(reply: Reply) -> bool:
    """Returns whether vmauth denies this login the request. vmauth does not use status 403."""
    return b"missing route" in reply.body


def query_url(url: str) -> str:
    """Returns the URL for reads. A VictoriaMetrics cluster reads and writes at different paths."""
    return _CLUSTER_PATH.sub(r"/select/\1/prometheus", url)


def quote_name(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def create_database(server: Server) -> None:
    """Creates the database on InfluxDB 1 or 2. Other servers create it with the first write."""
    name = server.endpoint.database
    if identify(server).generation == "2":
        organizations = call_api(server, "GET", "/api/v2/orgs").get("orgs", [])
        if len(organizations) != 1:
            message = "The token does not belong to exactly one organization."
            raise Failure(message, cause=AdminFault.NO_SINGLE_ORGANIZATION)
        call_api(server, "POST", "/api/v2/buckets", {"orgID": organizations[0]["id"], "name": name})
    else:
        server.query(f"CREATE DATABASE {quote_name(name)}")


def call_api(server: Server, method: str, path: str, body: object = b"") -> dict[str, Any]:
    reply = with_token(server).request(method, path, body=body)
    if reply.status not in (200, 201):
        raise Failure(
            f"{server.endpoint.url} answered {server.explain(reply)}.", cause=reply.status
        )
    return reply.json()


def with_token(server: Server) -> Server:
    """Returns a client that sends the password as a token. The v2 and v3 APIs take no login."""
    endpoint = server.endpoint
    password = endpoint.password or ""
    if endpoint.token or not (password.isascii() and password.isprintable()):
        return server
    return Server(endpoint._replace(token=password))
