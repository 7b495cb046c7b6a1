"""The store's three logins: their files, their rights, and the proof that they are enforced."""

import contextlib
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gpumon.commands.setup.settings_files import (
    SERVER_FOLDER,
    SettingsFile,
    as_lines,
    without_passwords,
)
from gpumon.commands.setup.steps import PRIVATE, SetupFault, Step, write_file
from gpumon.config.settings import Endpoint
from gpumon.config.shared import system_path
from gpumon.model.errors import Failure
from gpumon.storage.influx.admin import quote_name
from gpumon.storage.influx.server import Server


class Login(NamedTuple):
    username: str
    password: str

    @property
    def values(self) -> dict[str, str]:
        return {"GPUMON_USERNAME": self.username, "GPUMON_PASSWORD": self.password}

    def open(self, endpoint: Endpoint) -> contextlib.closing[Server]:
        with_login = endpoint._replace(username=self.username, password=self.password)
        return contextlib.closing(Server(with_login))


class Logins(NamedTuple):
    admin: Login
    writer: Login
    reader: Login


def new_password() -> str:
    return secrets.token_hex(16)


def login_file(role: str) -> SettingsFile:
    return SettingsFile.read(f"{SERVER_FOLDER}/{role}.env")


def saved_or_new_logins() -> Logins:
    passwords = {role: login_file(role).get("GPUMON_PASSWORD") for role in Logins._fields}
    return Logins(
        *(Login(f"gpumon_{role}", old or new_password()) for role, old in passwords.items())
    )


def file_steps(logins: Logins, database: str) -> list[Step]:
    """Returns the steps that save each login as a file for --env_file, before the store has it."""
    steps = []
    for role, login in logins._asdict().items():
        values = login.values | {"GPUMON_DATABASE": database}
        path: Path = system_path(f"{SERVER_FOLDER}/{role}.env")
        steps += [write_file(path, as_lines(values), PRIVATE, without_passwords(values))]
    return steps


def create(endpoint: Endpoint, logins: Logins, ask_for_admin: Callable[[], Login]) -> list[str]:
    """Makes the database and the logins. Returns the names of the store's other logins."""
    with logins.admin.open(endpoint) as server:
        try:
            _set_login(server, logins.admin, None)
        except Failure as error:
            if error.cause == 403:  # logins are on, and the first statement must make an admin
                server.query(_create_user(logins.admin) + " WITH ALL PRIVILEGES")
            elif error.cause == 401:
                with ask_for_admin().open(endpoint) as as_other_admin:
                    _set_login(as_other_admin, logins.admin, None)
            else:
                raise
        server.query(f"CREATE DATABASE {quote_name(endpoint.database)}")
        _set_login(server, logins.writer, "WRITE")
        _set_login(server, logins.reader, "READ")
        return sorted(_usernames(server) - {login.username for login in logins})


def check_access(endpoint: Endpoint, writer: Login, reader: Login) -> None:
    """Raises Failure unless the first login can write, and the second can read."""
    with writer.open(endpoint) as server:
        if (reply := server.write([])).status != 204:
            raise Failure(server.refusal(reply), reply.status)
    with reader.open(endpoint) as server:
        server.query("SHOW MEASUREMENTS LIMIT 1")


def prove_enforced(endpoint: Endpoint, logins: Logins) -> None:
    """Raises Failure unless each login can do its work, and the store refuses everything else."""
    check_access(endpoint, logins.writer, logins.reader)
    forbidden = {
        "no login": Login("", ""),
        "a wrong password": logins.admin._replace(password=new_password()),
        "the login that should only read": logins.reader,
    }
    for name, login in forbidden.items():
        with login.open(endpoint) as server:
            if server.write([]).status not in (401, 403):
                raise Failure(
                    f"The store takes a write with {name}. Remove what overrides its settings:"
                    " `systemctl cat influxdb` lists the files.",
                    SetupFault.OPEN_STORE,
                )


def _set_login(server: Server, login: Login, right: str | None) -> None:
    """Makes or mends a login with a right on the database. Without a right, it is an admin."""
    name = quote_name(login.username)
    if login.username in _usernames(server):
        server.query(f"SET PASSWORD FOR {name} = {_quote_text(login.password)}")
    else:
        server.query(_create_user(login))
    granted = f"{right} ON {quote_name(server.endpoint.database)}" if right else "ALL PRIVILEGES"
    server.query(f"GRANT {granted} TO {name}")


def _create_user(login: Login) -> str:
    return f"CREATE USER {quote_name(login.username)} WITH PASSWORD {_quote_text(login.password)}"


def _quote_text(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _usernames(server: Server) -> set[str]:
    return {row[0] for series in server.query("SHOW USERS") for row in series.get("values", [])}
