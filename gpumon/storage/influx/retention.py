"""Sets how long a database keeps its data. Each generation of InfluxDB has its own way."""

import math
from typing import NamedTuple

from gpumon.config.settings import Settings
from gpumon.model.errors import Failure, log
from gpumon.model.periods import DAY_SECONDS, HOUR_SECONDS
from gpumon.storage.influx.admin import (
    AdminFault,
    call_api,
    create_database,
    identify,
    quote_name,
    with_token,
)
from gpumon.storage.influx.server import Server


class Retention(NamedTuple):
    seconds: float

    def apply(self, server: Server, is_new_database: bool) -> None:
        """`is_new_database` says that gpumon has just created it. Raises Failure."""
        set_retention(server, self.seconds)
        log.info("Set the retention of the database %s.", server.endpoint.database)


def retention_of(settings: Settings) -> Retention | None:
    seconds = settings.retention_duration
    return None if seconds is None else Retention(seconds)


def set_retention(server: Server, retention: float) -> None:
    """Sets the retention, in seconds, of the database's default policy, where gpumon writes."""
    name, identity = server.endpoint.database, identify(server)
    seconds = 0 if math.isinf(retention) else round(retention)
    shard = _shard_seconds(retention)
    if identity.generation == "1":
        server.query(f"CREATE DATABASE {quote_name(name)}")
        (policies,) = server.query(f"SHOW RETENTION POLICIES ON {quote_name(name)}")
        rows = [dict(zip(policies["columns"], row, strict=True)) for row in policies["values"]]
        default = next((row["name"] for row in rows if row["default"]), "autogen")
        server.query(
            f"ALTER RETENTION POLICY {quote_name(default)} ON {quote_name(name)}"
            f" DURATION {seconds}s SHARD DURATION {shard}s"
        )
    elif identity.generation == "2":
        if not _bucket_ids(server):
            create_database(server)
        rule = {"type": "expire", "everySeconds": seconds, "shardGroupDurationSeconds": shard}
        for bucket in _bucket_ids(server)[:1]:
            call_api(server, "PATCH", f"/api/v2/buckets/{bucket}", {"retentionRules": [rule]})
    elif identity.generation == "3":
        period = {"retention_period": f"{seconds}s"} if seconds else {}
        path, body = "/api/v3/configure/database", {"db": name, **period}
        if with_token(server).request("POST", path, body=body).status != 200:  # it may exist
            call_api(server, "PUT", path, body)
    else:
        message = f"gpumon cannot set the retention of {identity.kind}."
        raise Failure(message, cause=AdminFault.UNSUPPORTED_SERVER)


def _shard_seconds(retention: float) -> int:
    """Returns the length of a shard that InfluxDB uses by default for this retention."""
    if retention < 2 * DAY_SECONDS:
        return HOUR_SECONDS
    return DAY_SECONDS if retention < 180 * DAY_SECONDS else 7 * DAY_SECONDS


def _bucket_ids(server: Server) -> list[str]:
    reply = with_token(server).request("GET", "/api/v2/buckets", {"name": server.endpoint.database})
    return [bucket["id"] for bucket in reply.json().get("buckets", [])]
