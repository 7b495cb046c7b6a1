"""The settings file that all users of a machine share. Every other source overrides it."""

import os
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from gpumon.config import envfile
from gpumon.config.origins import OriginKind, RawSettings

MACHINE_FILE = "/etc/gpumon.env"
_LOGIN_SETTINGS = ("username", "password", "token")
_SERVER_SETTINGS = (*_LOGIN_SETTINGS, "port", "ca_cert", "proxy", "database", "retention_duration")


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


def with_machine_settings(own: RawSettings, names: Collection[str]) -> RawSettings:
    """Returns the user's own settings, completed from the machine's file.

    If this user may not read the file, the file is meant for the service only, and is skipped.
    """
    path = system_path(MACHINE_FILE)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return own
    machine = envfile.from_file(path, names, OriginKind.MACHINE_FILE)
    machine_host = machine["host"].text if "host" in machine else "localhost"
    skipped: Collection[str] = ()
    if "host" in own and own["host"].text != machine_host:
        skipped = _SERVER_SETTINGS  # the machine's password must not go to another server
    elif "username" in own or "token" in own:
        skipped = _LOGIN_SETTINGS
    return {name: raw for name, raw in machine.items() if name not in skipped} | own
