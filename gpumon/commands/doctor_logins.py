"""Checks that a store refuses a wrong login, and says how to switch its logins on."""

import contextlib
import secrets
from collections.abc import Iterator

from gpumon.config.settings import Endpoint
from gpumon.model.checks import NOTE, OK, PROBLEM, Check
from gpumon.model.errors import Failure
from gpumon.storage.influx import admin
from gpumon.storage.influx.server import Server

# No real user's name, so that a guard against wrong passwords blocks no one.
_STRANGER = "gpumon-doctor"


def is_for_reading(endpoint: Endpoint, identity: admin.Identity) -> bool:
    return identity.kind == admin.PROMETHEUS or "/select/" in endpoint.url


def check_logins_are_enforced(endpoint: Endpoint, identity: admin.Identity) -> Iterator[Check]:
    has_login = endpoint.username or endpoint.password or endpoint.token
    if not has_login or identity.generation == "2":  # InfluxDB 2 cannot run without logins
        return
    secret = secrets.token_hex(16)
    stranger = endpoint._replace(
        username=_STRANGER, password=secret, token=endpoint.token and secret
    )
    with contextlib.closing(Server(stranger, timeout=5)) as server:
        status = _status_for_stranger(server, identity)
        if status in (401, 403):
            yield Check(OK, "A wrong login is refused")
        elif status < 300 or (status == 404 and identity.generation == "1"):  # no such database
            yield Check(
                PROBLEM,
                "The store ignores logins: anyone who reaches it can read, change or delete the"
                " data. To switch them on:",
            )
            steps = enumerate(_steps(server, identity, endpoint.username or "gpumon"), 1)
            yield from (Check(NOTE, f"{number}. {step}") for number, step in steps)


def _status_for_stranger(server: Server, identity: admin.Identity) -> int:
    """Sends a request that needs a login and changes nothing."""
    if identity.generation == "3":  # a write would create the database
        return server.request("GET", "/api/v3/configure/database", {"format": "json"}).status
    if is_for_reading(server.endpoint, identity):
        return server.request("GET", "/api/v1/query", {"query": "1"}).status
    return server.write([]).status


def _steps(server: Server, identity: admin.Identity, username: str) -> list[str]:
    everyone = "Give each daemon, reader and Grafana the login, so that none is locked out."
    if identity.kind == admin.VICTORIA:
        return [everyone, "Start it with -httpAuth.username and -httpAuth.password, or use vmauth."]
    if identity.generation == "3":
        return ["Restart it without --without-auth, make a token, and give that to each client."]
    if identity.generation != "1":
        return [everyone, "Make the server, or a proxy in front of it, demand that login."]
    statements = ", ".join(f"`{each}`" for each in _statements(server, username))
    return [
        f"In the influx shell, with this login's password and a new one for an admin: {statements}",
        "Do likewise for every other login in use. A daemon needs only WRITE, and a reader READ.",
        "Only then set auth-enabled = true under [http] in /etc/influxdb/influxdb.conf, or"
        " INFLUXDB_HTTP_AUTH_ENABLED=true in Docker, and restart InfluxDB.",
        "Or, in place of all this, run gpumon setup --server there, and --join on each machine.",
    ]


def _statements(server: Server, username: str) -> list[str]:
    """With logins on and no admin, InfluxDB refuses everyone. So an admin comes first."""
    is_admin: dict[str, bool] = {}
    with contextlib.suppress(Failure):
        is_admin = {
            row[0]: row[1] for s in server.query("SHOW USERS") for row in s.get("values", [])
        }

    def give_password(name: str) -> str:
        if name in is_admin:
            return f"SET PASSWORD FOR {admin.quote_name(name)} = '...'"
        return f"CREATE USER {admin.quote_name(name)} WITH PASSWORD '...'"

    statements = []
    if not any(is_admin.values()):
        statements = [give_password("admin"), 'GRANT ALL PRIVILEGES TO "admin"']
    database = admin.quote_name(server.endpoint.database)
    statements += [
        give_password(username),
        f"GRANT ALL ON {database} TO {admin.quote_name(username)}",
    ]
    return list(dict.fromkeys(statements))
