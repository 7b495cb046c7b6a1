"""InfluxDB 2 and 3, as far as their source tells: their rules, in front of a real InfluxDB 1."""

import json
from urllib.parse import parse_qsl

from tests.scripted import Scripted
from tests.servers import ServerError

TOKEN = "pw"
WEEK = 7 * 86_400
_QUERY_FORMS = ("application/x-www-form-urlencoded", "application/vnd.influxql", "multipart/form")


class LaterInflux(Scripted):
    """`retentions` has each database's, in seconds, with 0 for none."""

    username, password = "anyone", TOKEN

    def __init__(self, engine, generation):
        super().__init__()
        self._engine, self._generation = engine, generation
        self.retentions, self._shards = {}, {}
        self.answer = self._answer

    def _answer(self, request):
        if self._generation == 2 and request.path == "/ping":
            return 204, "", {"X-Influxdb-Version": "v2.9.1"}
        login = request.headers.get("Authorization", "")
        if login != f"Token {TOKEN}" and (request.path.startswith("/api") or not login):
            return 401, {"error": "unauthorized"}, {}
        if request.path == "/write":
            return self._write(request)
        if request.path == "/query":
            return self._query(request)
        return self._api_2(request) if self._generation == 2 else self._api_3(request)

    def _create(self, name, retention=0):
        self._engine.query(f"CREATE DATABASE {name}")
        self.retentions.setdefault(name, retention)
        self._shards[name] = WEEK

    def _write(self, request):
        name = request.parameters["db"]
        if self._generation == 3:
            self._create(name)
        if name not in self.retentions:
            return 404, {"message": "no dbrp mapping found"}, {}
        if not request.body:
            return 400, {"error": "empty write"}, {}
        self._engine.write(name, request.body.decode())
        return None

    def _query(self, request):
        is_form = request.headers.get("Content-Type", "").startswith(_QUERY_FORMS)
        if self._generation == 3 and request.method == "POST" and not is_form:
            return 400, {"error": "unsupported content type"}, {}
        given = request.parameters | dict(parse_qsl(request.body.decode()))
        if not given["q"].startswith(("SELECT", "SHOW")):
            return 200, {"results": [{"error": "not implemented"}]}, {}
        try:
            text = self._engine.request("POST", "/query", **given | {"chunk_size": 3})
        except ServerError as error:
            return 400, {"error": str(error)}, {}
        if self._generation == 3 and given.get("chunked") == "true":
            text = "".join(c for c in text.splitlines() if '"series"' in c or '"error"' in c)
        return 200, text, {}

    def _api_2(self, request):
        body = json.loads(request.body or "{}")
        match request.method, request.path.split("/")[3:]:
            case "GET", ["orgs"]:
                return 200, {"orgs": [{"id": "org"}]}, {}
            case "GET", ["buckets"]:
                names = self.retentions.keys() & {request.parameters["name"]}
                return 200, {"buckets": [{"id": name} for name in names]}, {}
            case "POST", ["buckets"] if body["orgID"] == "org":
                self._create(body["name"])
                return 201, {}, {}
            case "PATCH", ["buckets", name]:
                (rule,) = body["retentionRules"]
                shard = rule.get("shardGroupDurationSeconds", self._shards[name])
                if 0 < rule["everySeconds"] < shard:
                    return 422, {"message": "shard-group duration must also be updated"}, {}
                self.retentions[name], self._shards[name] = rule["everySeconds"], shard
                return 200, {}, {}
        return 404, {}, {}

    def _api_3(self, request):
        if request.path == "/ping":
            return 200, {"version": "3.10.1"}, {}
        if request.path != "/api/v3/configure/database":
            return 404, {}, {}
        body = json.loads(request.body)
        name, seconds = body["db"], int(body.get("retention_period", "0s").removesuffix("s"))
        if (name in self.retentions) != (request.method == "PUT"):
            return 409 if name in self.retentions else 404, {}, {}
        self._create(name)
        self.retentions[name] = seconds
        return 200, "", {}
