"""Writes to and queries of InfluxDB 1, 2 or 3, or VictoriaMetrics."""

import gzip
import re
from typing import Any

from gpumon.model.errors import Failure
from gpumon.model.points import printable
from gpumon.storage.influx.client import Client, Reply


class Server(Client):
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
            remedy = f" {self.endpoint.login_remedy}" if reply.status == 401 else ""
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
