"""Real database servers on loopback, each in a folder of its own."""

import base64
import contextlib
import http.client
import json
import socket
import ssl
from pathlib import Path
from urllib.parse import urlencode

from tests.support import Running, free_port, program

__all__ = ["InfluxServer", "Nginx", "PrometheusServer", "ServerError", "VictoriaServer", "program"]


class ServerError(Exception):
    """The server refused a request or a query."""


class Server:
    """Starts again on the same port and data after `stop()` or `kill()`; `with` starts it too."""

    ca_file = None

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self._headers = {}
        self._running = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def url(self):
        return f"{'https' if self.ca_file else 'http'}://127.0.0.1:{self.port}"

    @property
    def pid(self):
        return self._running.pid

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        if self._running is None:
            self._running = Running(self._command(), self.folder / "log")
            try:
                self._running.wait_until(self._answers, "answer from the server")
                self._prepare()
            except BaseException:
                self.kill()
                raise
        return self

    def stop(self):
        if self._running:
            self._running.stop()
            self._running = None

    def kill(self):
        if self._running:
            self._running.kill()
            self._running = None

    def request(self, method, path, body=None, **parameters):
        """Return the text of a successful reply."""
        if self.ca_file:
            tls = ssl.create_default_context(cafile=self.ca_file)
            connection = http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=30, context=tls
            )
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        with contextlib.closing(connection):
            connection.request(method, f"{path}?{urlencode(parameters)}", body, self._headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        if reply.status >= 300:
            raise ServerError(f"{reply.status}: {text}")
        return text

    def write(self, db, lines):
        """Write line protocol, given as one text or as a list of lines."""
        text = lines if isinstance(lines, str) else "\n".join(lines)
        self.request("POST", "/write", text.encode(), db=db)

    def _answers(self):
        try:
            self.request("GET", "/ping")
        except (OSError, http.client.HTTPException, ServerError):
            return False
        return True

    def _command(self):
        raise NotImplementedError

    def _prepare(self):
        pass


class InfluxServer(Server):
    """InfluxDB 1.x with authentication on. `config` is like `{"http": {"max-body-size": 1000}}`."""

    username = "admin"
    password = "pw"

    def __init__(self, folder, tls=False, config=None):
        super().__init__(folder)
        self.config = config or {}
        self._has_admin = False
        login = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        self._headers = {"Authorization": f"Basic {login}"}
        if tls:
            self._issue_certificate()

    def query(self, influxql, db=""):
        """Return the rows as dicts, with the tags of their series and times in ns."""
        reply = json.loads(self.request("POST", "/query", q=influxql, db=db, epoch="ns"))
        rows = []
        for result in reply["results"]:
            if "error" in result:
                raise ServerError(result["error"])
            for series in result.get("series", []):
                for values in series.get("values", []):
                    row = dict(zip(series["columns"], values, strict=True))
                    rows.append(series.get("tags", {}) | row)
        return rows

    def _issue_certificate(self):
        import trustme  # not at the top: machines that run only the GPU tests may lack it

        authority = trustme.CA()
        self.ca_file = self.folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        certificate = authority.issue_cert("127.0.0.1", "localhost")
        certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")

    def _command(self):
        sections = {
            "meta": {"dir": f"{self.folder}/meta"},
            "data": {
                "dir": f"{self.folder}/data",
                "wal-dir": f"{self.folder}/wal",
                "query-log-enabled": False,
            },
            "monitor": {"store-enabled": False},
            "http": {
                "bind-address": f"127.0.0.1:{self.port}",
                "auth-enabled": True,
                "https-enabled": self.ca_file is not None,
                "https-certificate": f"{self.folder}/server.pem",
            },
        }
        lines = [
            "reporting-disabled = true",
            "reporting-enabled = false",  # Debian's name for the same switch
            f'bind-address = "127.0.0.1:{free_port()}"',
        ]
        for section in sections | self.config:
            settings = sections.get(section, {}) | self.config.get(section, {})
            lines.append(f"[{section}]")
            lines += [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
        path = self.folder / "influxdb.conf"
        path.write_text("\n".join(lines) + "\n")
        return [program("influxd"), "run", "-config", path]

    def _prepare(self):
        if not self._has_admin:
            self.query(
                f"CREATE USER {self.username} WITH PASSWORD '{self.password}' WITH ALL PRIVILEGES"
            )
            self._has_admin = True


class VictoriaServer(Server):
    """Single-node VictoriaMetrics. With `dedup`, a point sent twice is kept once."""

    username, password = "admin", "pw"  # it takes any

    def __init__(self, folder, dedup=False, flags=()):
        super().__init__(folder)
        self.flags = [*flags, *(["-dedup.minScrapeInterval=1ms"] if dedup else [])]

    def flush(self):
        """Make what was written searchable now rather than in a second or two."""
        self.request("GET", "/internal/force_flush")

    def export(self, match):
        """Return each matching series as a dict of `metric`, `values` and `timestamps` in ms."""
        self.flush()
        text = self.request("GET", "/api/v1/export", **{"match[]": match})
        return [json.loads(line) for line in text.splitlines()]

    def promql(self, query, **parameters):
        """Return an instant query's results, each a dict of `metric` and `value` [time, text]."""
        self.flush()
        reply = self.request("GET", "/api/v1/query", query=query, **parameters)
        return json.loads(reply)["data"]["result"]

    def _command(self):
        return [
            program("victoria-metrics"),
            f"-httpListenAddr=127.0.0.1:{self.port}",
            f"-storageDataPath={self.folder}/data",
            "-retentionPeriod=10y",
            "-memory.allowedBytes=256MiB",
            "-search.latencyOffset=1ms",  # by default queries ignore the last 30 s
            "-search.disableCache",
            *self.flags,
        ]


class PrometheusServer(Server):
    """It scrapes `target` each second."""

    def __init__(self, folder, target):
        super().__init__(folder)
        job = {"job_name": "gpumon", "static_configs": [{"targets": [target]}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (self.folder / "prometheus.yml").write_text(json.dumps(config))

    def request(self, method, path, body=None, **parameters):
        return super().request(method, "/-/ready" if path == "/ping" else path, body, **parameters)

    def promql(self, query):
        return json.loads(self.request("GET", "/api/v1/query", query=query))["data"]["result"]

    def _command(self):
        return [
            program("prometheus"),
            f"--config.file={self.folder}/prometheus.yml",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]


class Nginx(Server):
    """nginx with these directives in its one `server` block."""

    username, password = "admin", "pw"  # those of the store behind it

    def __init__(self, folder, directives):
        super().__init__(folder)
        self.directives = directives

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _command(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = " ".join(f"{kind}_temp_path {self.folder}/{kind};" for kind in kinds)
        server = f"server {{ listen 127.0.0.1:{self.port}; {self.directives} }}"
        (self.folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {self.folder}/pid; events {{}}\n"
            f"http {{ access_log off; {folders}\n{server} }}\n"
        )
        return [program("nginx"), "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]
