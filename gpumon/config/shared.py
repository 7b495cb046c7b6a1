"""Merges the machine's settings file with a user's settings, and keeps each login to its server."""

import os
import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from gpumon.config import envfile, parsing
from gpumon.config.origins import OriginKind, RawSettings
from gpumon.model.errors import log

MACHINE_FILE = "/etc/gpumon.env"
SERVICE_FILE = "/etc/gpumon-service.env"  # has secrets; only systemd reads it for the services
# The services run as users of their own, with ProtectHome and PrivateTmp.
HIDDEN_FROM_SERVICES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
_LOGIN_SETTINGS = ("username", "password", "token")
_ROUTE_SETTINGS = ("ca_cert", "proxy")  # they decide who can read a login on its way
_SERVER_SETTINGS = (*_LOGIN_SETTINGS, *_ROUTE_SETTINGS, "port", "database", "retention_duration")


def system_path(path: str) -> Path:
    """Returns a system path, such as /etc/gpumon.env, below GPUMON_SYSTEM_ROOT.

    Tests set that variable, so that they neither read nor change this machine's files.
    """
    return _join_root(os.environ.get("GPUMON_SYSTEM_ROOT", "/"), path)


@lru_cache
def _join_root(root: str, path: str) -> Path:
    return Path(root, path.lstrip("/"))


def kind_of_file(path: Path) -> OriginKind:
    """Returns the kind of a settings file. A user may name the machine's file with --env_file."""
    return OriginKind.MACHINE_FILE if path == system_path(MACHINE_FILE) else OriginKind.USER_FILE


def with_machine_settings(
    chosen: RawSettings, found: RawSettings, names: Collection[str]
) -> RawSettings:
    """Returns the user's own settings, completed from the machine's file.

    `chosen` has the arguments, the environment and a file that the user named. `found` has the
    working folder's .env, which may belong to another project.

    If this user may not read the machine's file, it is meant for the service only, and is skipped.
    """
    path = system_path(MACHINE_FILE)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return found | chosen
    machine = envfile.from_file(path, names, OriginKind.MACHINE_FILE)
    found = {name: raw for name, raw in found.items() if name not in chosen}
    # A database without a host names the server on localhost.
    if ("host" in machine or "database" in machine) and "host" not in found | chosen:
        _warn_of_ignored_settings(found, machine)
        found = _without(found, _SERVER_SETTINGS)
    own = found | chosen
    if _names_another("database", own, machine, default=parsing.DEFAULT_DATABASE):
        machine = _without(machine, ["retention_duration"])
    if _names_another("host", own, machine, default="localhost"):
        machine = _without(machine, _SERVER_SETTINGS)
    elif _changes_port(own, machine):
        machine = _without(_without_login(machine), ["retention_duration"])
    elif any(_differs(name, found, machine) for name in _ROUTE_SETTINGS):
        machine = _without_login(machine)
    elif "username" in own or "token" in own:
        machine = _without(machine, _LOGIN_SETTINGS)
    return machine | own


def _warn_of_ignored_settings(found: RawSettings, machine: RawSettings) -> None:
    """Warns of gpumon's own keys. Other keys are probably meant for another program."""
    origins = [found[name].origin for name in _SERVER_SETTINGS if _differs(name, found, machine)]
    if keys := [origin.key for origin in origins if envfile.is_own_key(origin.key)]:
        log.warning(
            "Ignoring %s in .env, because only %s names the server. Add GPUMON_HOST to .env.",
            *(", ".join(keys), system_path(MACHINE_FILE)),
        )


def _changes_port(own: RawSettings, machine: RawSettings) -> bool:
    """Returns whether the user's port leads to another server on the machine's host."""
    if "port" not in own:
        return False
    host, port = machine.get("host"), machine.get("port")
    url = host.origin.parse(parsing.address, host.text) if host else parsing.address("localhost")
    text, origin = own["port"]
    if url.port and origin.kind is not OriginKind.ARGUMENT:  # the port in the host wins
        return False
    machine_port = url.port or (port and port.origin.parse(parsing.port, port.text))
    return origin.parse(parsing.port, text) != (machine_port or parsing.DEFAULT_PORTS[url.scheme])


def _names_another(name: str, own: RawSettings, machine: RawSettings, default: str) -> bool:
    return name in own and own[name].text != (machine[name].text if name in machine else default)


def _differs(name: str, found: RawSettings, machine: RawSettings) -> bool:
    return name in found and (name not in machine or found[name].text != machine[name].text)


def _without_login(settings: RawSettings) -> RawSettings:
    settings = _without(settings, _LOGIN_SETTINGS)
    if host := settings.get("host"):
        settings["host"] = host._replace(text=re.sub(r"[^/]*@", "", host.text))
    return settings


def _without(settings: RawSettings, names: Collection[str]) -> RawSettings:
    return {name: raw for name, raw in settings.items() if name not in names}
