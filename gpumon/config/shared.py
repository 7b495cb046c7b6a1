"""The settings of everyone on a machine. Any other source overrides them."""

import os
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from gpumon.config import envfile

FILE = "/etc/gpumon.env"
_LOGIN = ("username", "password", "token")
_OF_THE_SERVER = (*_LOGIN, "port", "ca_cert", "proxy", "database", "retention_duration")


def system_path(path: str) -> Path:
    """Tests move the root, so that they neither read this machine's faults nor add to them."""
    return _under(os.environ.get("GPUMON_SYSTEM_ROOT", "/"), path)


@lru_cache
def _under(root: str, path: str) -> Path:
    return Path(root, path.lstrip("/"))


def below(own: envfile.Found, names: Collection[str]) -> envfile.Found:
    """A file that this user may not read is the service's alone."""
    path = system_path(FILE)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return own
    shared = envfile.from_file(path, names)
    unfit: Collection[str] = ()
    if "host" in own and own["host"][0] != shared.get("host", ("localhost",))[0]:
        unfit = _OF_THE_SERVER  # its password must not go to another one
    elif not own.keys().isdisjoint(("username", "token")):
        unfit = _LOGIN
    return {name: given for name, given in shared.items() if name not in unfit} | own


def is_origin(origin: str) -> bool:
    return origin.endswith(f" in {system_path(FILE)}")
