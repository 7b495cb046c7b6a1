"""Sets how long a database keeps its data. Each generation of InfluxDB has its own way."""

import contextlib
import json
import math
import re
from typing import Any, NamedTuple

from gpumon.config.settings import Settings
from gpumon.model.errors import Failure, log
from gpumon.model.periods import DAY_SECONDS, HOUR_SECONDS, MINUTE_SECONDS, SECOND
from gpumon.storage.influx.admin import (
    AdminFault,
    call_api,
    create_database,
    identify,
    quote_name,
    with_token,
)
from gpumon.storage.influx.server import Server

_GO_DURATION = re.compile(r"(?:(\d+)h)?(?:(\d+)m)?(\d+(?:\.\d+)?)s")  # such as 720h0m0s
_V3_DATABASE_PATH = "/api/v3/configure/database"


class Retention(NamedTuple):
    seconds: float
    may_shorten: bool  # false for the value of a gpu_monitor file, whose example has a retention
    origin: str

    def apply(self, server: Server, is_new_database: bool) -> None:
        """Sets the retention, and creates the database if it is missing. Raises Failure.

        `is_new_database` says that gpumon has just created it. Call this before any write, because
        on InfluxDB 3 even an empty write creates the database, with no retention.
        """
        database = _database_on(server)
        if database.create_if_missing(self.seconds):
            log.info("Created the database %s.", database.name)
        elif is_new_database or self.may_shorten or self._is_longer_than_that_of(database):
            database.set_retention(self.seconds)
        else:
            return
        log.info("Set the retention of the database %s, from %s.", database.name, self.origin)

    def _is_longer_than_that_of(self, database: "_Database") -> bool:
        """Also warns if this retention is shorter, or the database's retention is unknown."""
        current, wanted = database.retention(), _whole_seconds(self.seconds) or math.inf
        if current is None or wanted < current:
            log.warning(
                "Ignoring %s, because it could delete data that the database %s keeps. To shorten"
                " the retention, set GPUMON_RETENTION_DURATION.",
                *(self.origin, database.name),
            )
            return False
        return wanted > current


def retention_of(settings: Settings) -> Retention | None:
    if settings.retention_duration is None:
        return None
    name = "retention_duration"
    origin = str(settings.origins[name])
    return Retention(settings.retention_duration, settings.is_for_gpumon(name), origin)


class _Database:
    """The database that gpumon writes to. Retentions are in seconds, and may be infinite."""

    def __init__(self, server: Server) -> None:
        self._server, self.name = server, server.endpoint.database

    def create_if_missing(self, retention: float) -> bool:
        """Creates a missing database with this retention, and returns whether it was missing."""
        raise NotImplementedError

    def retention(self) -> float | None:
        """Returns the current retention, or None if the server's answer does not have it."""
        raise NotImplementedError

    def set_retention(self, retention: float) -> None:
        raise NotImplementedError


class _Influx1Database(_Database):
    """Its retention is that of the default policy, where gpumon writes."""

    def create_if_missing(self, retention: float) -> bool:
        if any(row.get("name") == self.name for row in self._rows("SHOW DATABASES")):
            return False
        # If the database exists by now with another retention, the server refuses this statement.
        self._server.query(f"CREATE DATABASE {quote_name(self.name)} WITH {_durations(retention)}")
        return True

    def retention(self) -> float | None:
        if not (parts := _GO_DURATION.fullmatch(str(self._default_policy().get("duration")))):
            return None
        hours, minutes, seconds = map(float, parts.groups("0"))
        return hours * HOUR_SECONDS + minutes * MINUTE_SECONDS + seconds or math.inf

    def set_retention(self, retention: float) -> None:
        policy = quote_name(self._default_policy().get("name", "autogen"))
        self._server.query(
            f"ALTER RETENTION POLICY {policy} ON {quote_name(self.name)} {_durations(retention)}"
        )

    def _default_policy(self) -> dict[str, Any]:
        policies = self._rows(f"SHOW RETENTION POLICIES ON {quote_name(self.name)}")
        return next((policy for policy in policies if policy.get("default")), {})

    def _rows(self, influxql: str) -> list[dict[str, Any]]:
        return [
            dict(zip(series["columns"], values, strict=True))
            for series in self._server.query(influxql)
            for values in series.get("values", [])
        ]


class _Influx2Bucket(_Database):
    def create_if_missing(self, retention: float) -> bool:
        if self._bucket():
            return False
        create_database(self._server)  # the server refuses this if the bucket exists
        self.set_retention(retention)
        return True

    def retention(self) -> float | None:
        match self._bucket().get("retentionRules"):
            case []:
                return math.inf
            case [{"everySeconds": int(seconds)}]:
                return seconds or math.inf
        return None

    def set_retention(self, retention: float) -> None:
        if not (bucket := self._bucket()):
            raise Failure(f"{self._server.endpoint.url} does not list the bucket {self.name}.")
        rule = {
            "type": "expire",
            "everySeconds": _whole_seconds(retention),
            "shardGroupDurationSeconds": _shard_seconds(retention),
        }
        path = f"/api/v2/buckets/{bucket['id']}"
        call_api(self._server, "PATCH", path, {"retentionRules": [rule]})

    def _bucket(self) -> dict[str, Any]:
        reply = with_token(self._server).request("GET", "/api/v2/buckets", {"name": self.name})
        return next(iter(reply.json().get("buckets", [])), {})


class _Influx3Database(_Database):
    def create_if_missing(self, retention: float) -> bool:
        reply = with_token(self._server).request(
            "POST", _V3_DATABASE_PATH, body=self._body(retention)
        )
        return reply.status == 200  # an existing database gives 409

    def retention(self) -> float | None:
        sql = "SELECT database_name, retention_period_ns FROM system.databases WHERE NOT deleted"
        question = {"db": "_internal", "format": "json", "q": sql}
        reply = with_token(self._server).request("GET", "/api/v3/query_sql", question)
        with contextlib.suppress(ValueError, TypeError, KeyError):  # the reply is no list of rows
            for row in json.loads(reply.body):
                if row["database_name"] == self.name:  # the server leaves a null value out
                    return float(row.get("retention_period_ns") or math.inf) / SECOND
        return None

    def set_retention(self, retention: float) -> None:
        call_api(self._server, "PUT", _V3_DATABASE_PATH, self._body(retention))

    def _body(self, retention: float) -> dict[str, str]:
        seconds = _whole_seconds(retention)
        return {"db": self.name} | ({"retention_period": f"{seconds}s"} if seconds else {})


def _database_on(server: Server) -> _Database:
    identity = identify(server)
    kinds = {"1": _Influx1Database, "2": _Influx2Bucket, "3": _Influx3Database}
    if identity.generation not in kinds:
        message = f"gpumon cannot set the retention of {identity.kind}."
        raise Failure(message, cause=AdminFault.UNSUPPORTED_SERVER)
    return kinds[identity.generation](server)


def _whole_seconds(retention: float) -> int:
    """Returns the retention as InfluxDB takes it: 0 means infinite."""
    return 0 if math.isinf(retention) else round(retention)


def _durations(retention: float) -> str:
    return f"DURATION {_whole_seconds(retention)}s SHARD DURATION {_shard_seconds(retention)}s"


def _shard_seconds(retention: float) -> int:
    """Returns the length of a shard that InfluxDB uses by default for this retention."""
    if retention < 2 * DAY_SECONDS:
        return HOUR_SECONDS
    return DAY_SECONDS if retention < 180 * DAY_SECONDS else 7 * DAY_SECONDS
