"""Identifies a server and creates a database. Servers differ in both."""

import contextlib
import re
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from gpumon.config.settings import Endpoint
from gpumon.model.errors import Failure
from gpumon.storage.influx.client import Reply
from gpumon.storage.influx.server import GATEWAY_STATUSES, Server, ServerPool

INFLUXDB, VICTORIA, PROMETHEUS = "InfluxDB", "VictoriaMetrics", "Prometheus"
UNKNOWN = "an unknown server"
_CLUSTER_PATH = re.compile(r"/(?:insert|select)/([^/]+)/(?:influx|prometheus)$")
_SINGLE_NODE_WRITE_PATH = "/influx"
_METRICSQL = "1 default 2"  # VictoriaMetrics has this operator, and Prometheus does not
_DEDUPLICATION_FLAG = re.compile(
    rb'^-((?:dedup\.minScrape|streamAggr\.dedup)Interval)="([\w.]+)"', re.M
)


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
        return self.version.partition(".")[0] if self.kind == INFLUXDB else ""


def identify(server: Server) -> Identity:
    """Finds out what the server is. A proxy may hide any header, and pass only some paths."""
    reply = server.request("GET", "/ping")
    try:
        clock = parsedate_to_datetime(reply.headers.get("Date", "")).timestamp()
    except ValueError:
        clock = None
    if is_plainly_victoria(server, reply):
        return Identity(VICTORIA, "", clock)
    if version := reply.headers.get("X-Influxdb-Version") or reply.json().get("version"):
        return Identity(INFLUXDB, str(version).lstrip("v"), clock)
    if reply.status in GATEWAY_STATUSES:
        return Identity(UNKNOWN, "", clock)
    return Identity(*(_by_promql(server) or _by_influxql(server) or (UNKNOWN, "")), clock)


def _by_promql(server: Server) -> tuple[str, str] | None:
    """Returns the kind and the version of a server that answers PromQL."""
    match server.request("POST", "/api/v1/query", form={"query": _METRICSQL}).json():
        case {"status": "success"}:
            return VICTORIA, ""
        case {"errorType": "bad_data"}:
            build = server.request("GET", "/api/v1/status/buildinfo").json().get("data")
            return PROMETHEUS, str(build.get("version", "")) if isinstance(build, dict) else ""
    return None


def _by_influxql(server: Server) -> tuple[str, str] | None:
    """Returns the kind and the version of a server that takes InfluxQL."""
    parameters, form = {"db": server.endpoint.database}, {"q": "SHOW MEASUREMENTS LIMIT 1"}
    match server.request("POST", "/query", parameters, form=form).result():
        case {"series": [{"name": "databases"}]}:  # this is its answer to any InfluxQL
            return VICTORIA, ""
        case {"statement_id": _}:  # only InfluxDB before 1.8 has no /health
            version = server.request("GET", "/health").json().get("version", "1")
            return INFLUXDB, str(version).lstrip("v")
    return None


def is_plainly_victoria(server: Server, reply: Reply) -> bool:
    """Returns whether the URL or a header shows that the server is VictoriaMetrics."""
    return "X-Server-Hostname" in reply.headers or bool(_CLUSTER_PATH.search(server.endpoint.url))


def probe_write_path(server: Server) -> Reply:
    """Sends an empty write that only VictoriaMetrics finds fault with. It needs no other right."""
    return server.request("POST", "/write", {"db": server.endpoint.database, "extra_label": "none"})


def is_victorias_answer_to_probe(server: Server, reply: Reply) -> bool:
    if reply.body.startswith(b"<"):  # a proxy has replaced the error by a page of its own
        return identify(server).kind == VICTORIA
    return b"`extra_label` query arg" in reply.body


def deduplication_flags(endpoint: Endpoint) -> list[str] | None:
    """Returns the flags by which a single VictoriaMetrics deduplicates, or None if hidden."""
    url = endpoint.url
    for base in dict.fromkeys([url, url.removesuffix(_SINGLE_NODE_WRITE_PATH)]):
        reply = SingleRequests(endpoint._replace(url=base)).request("GET", "/flags")
        if reply.body.startswith(b"-"):
            found = _DEDUPLICATION_FLAG.findall(reply.body)
            return [f"-{name.decode()}={value.decode()}" for name, value in found if value != b"0s"]
    return None


def is_vmauth_refusal(reply: Reply) -> bool:
    """Returns whether vmauth denies this login the request. vmauth does not use status 403."""
    return b"missing route" in reply.body


def query_url(url: str) -> str:
    """Returns the URL for reads. A VictoriaMetrics cluster reads and writes at different paths."""
    return _CLUSTER_PATH.sub(r"/select/\1/prometheus", url)


def leave_write_path(servers: ServerPool) -> None:
    """Moves the pool from a single VictoriaMetrics's /influx, which takes only writes, to its root.

    If PromQL is answered there, /influx is a proxy's prefix, and the pool stays.
    """
    url = servers.endpoint.url

    def answers_promql(base: str) -> bool:
        with contextlib.closing(Server(servers.endpoint._replace(url=base))) as server:
            return _by_promql(server) is not None

    root = url.removesuffix(_SINGLE_NODE_WRITE_PATH)
    if root != url and not answers_promql(url) and answers_promql(root):
        servers.move_to(root)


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
        raise Failure(server.refusal(reply), cause=reply.status)
    return reply.json()


class SingleRequests(NamedTuple):
    """Sends each request through a client of its own, so that the caller has nothing to close."""

    endpoint: Endpoint

    def request(
        self, method: str, path: str, parameters: Mapping[str, str] = {}, body: object = b""
    ) -> Reply:
        with contextlib.closing(Server(self.endpoint)) as server:
            return server.request(method, path, parameters, body)


def with_token(server: Server) -> Server | SingleRequests:
    """Returns a client that sends the password as a token. The v2 and v3 APIs take no login."""
    endpoint = server.endpoint
    password = endpoint.password or ""
    if endpoint.token or not (password.isascii() and password.isprintable()):
        return server
    return SingleRequests(endpoint._replace(token=password))
