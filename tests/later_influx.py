"""InfluxDB 2 and 3, as far as their source tells: their rules, in front of a real InfluxDB 1."""

import json
import re
from collections import defaultdict
from urllib.parse import parse_qsl

from tests.scripted import Scripted
from tests.servers import ServerError

TOKEN = "pw"
WEEK = 7 * 86_400
_QUERY_FORMS = ("application/x-www-form-urlencoded", "application/vnd.influxql", "multipart/form")
FILE_LIMIT, FILE_NS = 432, 600 * 10**9  # InfluxDB 3 Core has a file for each 10 minutes of a table
_NAME = r'"((?:[^"\\]|\\.)*)"'
_TABLE = re.compile(rf"FROM (?:{_NAME}|/\^(\w+)\$/)")
_TIME_BOUND = re.compile(r"time ([<>])=? (\d+)(ms)?(?: - (\d+)([hm]))?")
_TAG_VALUES = re.compile(r"SHOW TAG VALUES FROM (\S+) WITH KEY = (\S+) WHERE (.*)")


class LaterInflux(Scripted):
    """`retentions` has each database's, in seconds, with 0 for none."""

    username, password = "anyone", TOKEN

    def __init__(self, engine, generation):
        super().__init__()
        self._engine, self._generation = engine, generation
        self.retentions, self._shards = {}, {}
        self._files = defaultdict(set)  # by database and table, the number of each 10 minutes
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
        for line in request.lines:
            table = re.match(r"(?:[^, \\]|\\.)+", line)[0].replace("\\", "")
            self._files[name, table].add(int(line.rpartition(" ")[2]) // FILE_NS)
        return None

    def _query(self, request):
        is_form = request.headers.get("Content-Type", "").startswith(_QUERY_FORMS)
        if self._generation == 3 and request.method == "POST" and not is_form:
            return 400, {"error": "unsupported content type"}, {}
        given = request.parameters | dict(parse_qsl(request.body.decode()))
        if not given["q"].startswith(("SELECT", "SHOW")):
            return 200, {"results": [{"error": "not implemented"}]}, {}
        try:
            if self._generation == 3 and (error := self._refusal_of_3(given["q"], given["db"])):
                return 200, {"results": [{"statement_id": 0, "error": error}]}, {}
            text = self._engine.request("POST", "/query", **given | {"chunk_size": 3})
        except ServerError as error:
            return 400, {"error": str(error)}, {}
        if self._generation == 3 and given.get("chunked") == "true":
            text = "".join(c for c in text.splitlines() if '"series"' in c or '"error"' in c)
            text += self._null_tag_value(given["q"], given["db"])
        return 200, text, {}

    def _refusal_of_3(self, query, database):
        if query.startswith(("SHOW TAG KEYS", "SHOW MEASUREMENTS")):  # they read no file
            return None
        table = "".join(_TABLE.search(query).groups(""))
        if self._selects_a_missing_field(query, database, table):
            return "internal: expected 1 selector expression, got 0"
        first, last = _time_range(query)
        files = [
            n for n in self._files[database, table] if first // FILE_NS <= n <= last // FILE_NS
        ]
        if len(files) > FILE_LIMIT:
            return f"External error: over {FILE_LIMIT} Parquet files; see --query-file-limit"
        return None

    def _selects_a_missing_field(self, query, database, table):
        """Whether the only function is a selector of a missing field, beside an existing field."""
        columns = re.sub(rf" AS {_NAME}", "", query.rpartition("SELECT ")[2].partition(" FROM ")[0])
        calls = re.findall(rf"(\w+)\({_NAME}", columns)
        if (
            len(calls) != 1
            or calls[0][0] not in ("first", "last", "min", "max")
            or "time(" in query
        ):
            return False
        rows = self._engine.query(f'SHOW FIELD KEYS FROM "{table}"', database)
        fields = {row["fieldKey"] for row in rows}
        return calls[0][1] not in fields and not fields.isdisjoint(re.findall(_NAME, columns))

    def _null_tag_value(self, query, database):
        """Returns one more chunk for SHOW TAG VALUES, if a point lacks a tag that its table has."""
        if not (match := _TAG_VALUES.match(query)):
            return ""
        table, tag, where = match.groups()
        tags = [
            row["tagKey"] for row in self._engine.query(f"SHOW TAG KEYS FROM {table}", database)
        ]
        without = f"SELECT * FROM {table} WHERE {where} AND {tag}::tag = '' LIMIT 1"
        if tag[1:-1] not in tags or not self._engine.query(without, database):
            return ""
        series = {"name": table[1:-1], "columns": ["key", "value"], "values": [[tag[1:-1], None]]}
        return json.dumps({"results": [{"statement_id": 0, "series": [series]}]})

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


def _time_range(query):
    bounds = {">": [0], "<": [2**63]}
    for side, number, is_ms, back, unit in _TIME_BOUND.findall(query):
        back_ns = int(back or 0) * {"h": 3600, "m": 60, "": 0}[unit] * 10**9
        bounds[side].append(int(number) * (10**6 if is_ms else 1) - back_ns)
    return max(bounds[">"]), min(bounds["<"])
