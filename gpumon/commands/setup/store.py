"""The distribution's InfluxDB: installed if need be, with logins enforced and TLS on."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import psutil

from gpumon.commands.setup import certificate, logins, units
from gpumon.commands.setup.logins import Login, Logins
from gpumon.commands.setup.program import packaged_file
from gpumon.commands.setup.steps import (
    Dialog,
    SetupFault,
    Step,
    call,
    command,
    succeeds,
    wait_for,
)
from gpumon.config.settings import Endpoint
from gpumon.config.shared import system_path
from gpumon.model.errors import Failure
from gpumon.model.points import printable
from gpumon.storage.influx.server import Server

PORT = 8086
LOCAL_URL = f"https://127.0.0.1:{PORT}"
START_SECONDS = 900  # a large store reads all its series before it answers
_DATA_FOLDER = "/var/lib/influxdb/data"
# On Ubuntu, needrestart would otherwise restart other services.
_APT = ("env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "apt-get")
_INSTALL = (*_APT, "install", "--yes", "--option", "DPkg::Lock::Timeout=300", "influxdb")


def is_set_up() -> bool:
    """Returns whether setup has begun to change this store, and so has leave to go on."""
    return _drop_in().exists() or _loopback_drop_in().exists()


def is_own(endpoint: Endpoint) -> bool:
    """Returns whether the endpoint is the store that setup has made on this machine."""
    return is_set_up() and endpoint.url == LOCAL_URL


def refuse_unsuitable(dialog: Dialog) -> None:
    """Raises Failure if there can be no store here, or if its admin does not want it changed."""
    problem = None
    if not shutil.which("influxd"):
        if not shutil.which("apt-get"):
            problem = "There is no apt-get to install InfluxDB with. Install InfluxDB 1"
    elif not re.search(r"InfluxDB v?1\.", call("influxd", "version")):
        problem = "This machine's InfluxDB is not version 1. Take another machine"
    if _is_port_in_use() and not units.is_active(units.STORE):
        problem = f"Another program than {units.STORE} has port {PORT}. Stop that program"
    if problem:
        raise Failure(
            f"{problem}, or name your own store in the settings (docs/stores.md).",
            SetupFault.UNSUITABLE_STORE,
        )
    if is_set_up() or not (content := _describe_content()):
        return
    dialog.say(
        f"This machine's InfluxDB {content}. Setup would restart it on port {PORT} of every"
        " address, with TLS and with logins enforced. Its data and logins stay, but every program"
        " that uses it fails until it has https, the new certificate authority and a login."
        " influxd backup stops working, because its port asks for no login."
    )
    if not dialog.confirm("Change this InfluxDB?"):
        raise Failure("The InfluxDB is left as it is, without a yes.", SetupFault.NO_CONSENT)


def install_steps(wanted: Logins, database: str, names: list[str], dialog: Dialog) -> list[Step]:
    """The store listens only on loopback from its first change until its logins are proven."""
    tls = certificate.install_steps(names)
    settings = units.write_unit_file(_drop_in(), packaged_file("influxdb.conf"))
    create = Step(
        f"Make the database {database} and the logins {', '.join(n for n, _ in wanted)}",
        lambda: _create_logins(wanted, database, dialog),
    )
    prove = Step(
        "Prove that the store speaks TLS, and refuses a wrong login",
        lambda: _prove(wanted, database),
    )
    saving, enable = (
        logins.file_steps(wanted, database),
        command("systemctl", "enable", units.STORE),
    )
    is_running = units.is_active(units.STORE)
    if is_running and not _loopback_drop_in().exists() and _are_done([*tls, settings]):
        return [*saving, create, prove, enable]
    restart = [units.RELOAD, command("systemctl", "restart", units.STORE)]
    loopback = units.write_unit_file(_loopback_drop_in(), packaged_file("influxdb-loopback.conf"))
    install = Step("apt-get install influxdb", _install, _is_installed)
    key_access = certificate.key_access_steps()
    # A running store gets its logins first, so that it goes on as it was if that fails.
    if is_running and not is_set_up():
        first = [create, loopback, *tls, *key_access]
    else:
        first = [loopback, *tls, units.RELOAD, install, *key_access, *restart, create]
    opening = [command("rm", _loopback_drop_in()), *restart, prove]
    return [*saving, *first, settings, *restart, prove, *opening, enable]


def removal_steps() -> list[Step]:
    """The logins and TLS stay on, because the data would be open to all without them."""
    database = logins.login_file("admin").get("GPUMON_DATABASE")

    def must_run_on() -> bool:
        return not (is_set_up() and _is_installed()) or bool(_databases_on_disk() - {database})

    return [command("systemctl", "disable", "--now", units.STORE, is_done=must_run_on)]


def _drop_in() -> Path:
    return units.drop_in_folder(units.STORE) / "gpumon.conf"


def _loopback_drop_in() -> Path:
    return units.drop_in_folder(units.STORE) / "gpumon_loopback.conf"  # it sorts after the other


def _are_done(steps: list[Step]) -> bool:
    try:
        return all(step.is_done() for step in steps)
    except (OSError, Failure):  # a user's dry run cannot read the keys
        return False


def _is_installed() -> bool:
    return bool(shutil.which("influxd")) and succeeds("getent", "group", "influxdb")


def _install() -> None:
    if not succeeds(*_INSTALL):  # a new machine has no package lists
        succeeds(*_APT, "update")
        call(*_INSTALL)


def _is_port_in_use() -> bool:
    listeners = (each for each in psutil.net_connections("tcp") if each.status == "LISTEN")
    return any(each.laddr and each.laddr.port == PORT for each in listeners)


def _describe_content() -> str | None:
    """Says what the store holds, for a question. Returns None for a store that no one uses."""
    databases = _databases_on_disk()
    if units.is_active(units.STORE):
        with contextlib.closing(Server(_endpoint("", has_tls=False))) as server:
            try:
                listed = server.query("SHOW DATABASES")
            except Failure:
                if not databases:
                    return "has settings of its own, so setup cannot see what it holds"
            else:
                databases |= {row[0] for each in listed for row in each.get("values", [])}
    names = ", ".join(sorted(databases - {"_internal"}))
    return f"holds data: {printable(names)}" if names else None


def _databases_on_disk() -> set[str]:
    config = call("influxd", "config") if shutil.which("influxd") else ""
    named = re.search(r'^\[data\]\s+dir = "(.*)"', config, re.MULTILINE)
    folder = system_path(named[1] if named else _DATA_FOLDER)
    return set(os.listdir(folder)) - {"_internal"} if folder.is_dir() else set()


def _endpoint(database: str, has_tls: bool) -> Endpoint:
    url = LOCAL_URL if has_tls else LOCAL_URL.replace("https", "http")
    return Endpoint(
        url, database, None, None, None, certificate.authority_path() if has_tls else None
    )


def _wait_for_store() -> None:
    """InfluxDB opens its port last, when it is ready to answer."""

    def check() -> None:
        units.raise_if_stopped(units.STORE)
        if not _is_port_in_use():
            raise Failure(f"The store does not open port {PORT}. {units.log_hint(units.STORE)}")

    wait_for(check, START_SECONDS)


def _has_tls() -> bool:
    if not certificate.authority_path().exists():
        return False
    with contextlib.closing(Server(_endpoint("", has_tls=True))) as server:
        try:
            return server.request("GET", "/ping").status == 204
        except Failure:
            return False


def _prove(wanted: Logins, database: str) -> None:
    _wait_for_store()
    logins.prove_enforced(_endpoint(database, has_tls=True), wanted)


def _create_logins(wanted: Logins, database: str, dialog: Dialog) -> None:
    def ask_for_admin() -> Login:
        dialog.say("This InfluxDB has an administrator. Setup needs that login once.")
        return Login(dialog.ask("User name", False), dialog.ask("Password", True))

    _wait_for_store()
    if others := logins.create(_endpoint(database, _has_tls()), wanted, ask_for_admin):
        dialog.say(f"The store's other logins stay valid: {printable(', '.join(others))}.")
