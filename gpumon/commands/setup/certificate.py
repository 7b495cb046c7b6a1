"""The store's TLS certificate, and the private authority that signs it.

Machines trust the authority, so the certificate can get further names without a new join.
"""

import ipaddress
import os
import re
import secrets
import socket
import tempfile
from pathlib import Path

import psutil

from gpumon.commands.setup.settings_files import SERVER_FOLDER
from gpumon.commands.setup.steps import (
    PRIVATE,
    PUBLIC,
    Step,
    call,
    command,
    replace_file,
    succeeds,
    write_file,
)
from gpumon.config.shared import system_path
from gpumon.model.errors import UsageError

DAYS = "36500"  # nothing would renew it, and its end would stop every machine's writes
LOOPBACK_NAMES = ("localhost", "127.0.0.1")
_NEW_KEY = ("openssl", "genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256")
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_CONFIG = """
[req]
distinguished_name = subject
[subject]
[authority]
basicConstraints = critical, CA:TRUE, pathlen:0
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[store]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
subjectAltName = {names}
"""


def authority_path() -> Path:
    return _path("ca.pem")


def server_names() -> list[str]:
    """Returns the names in the file `names`, then this machine's names and IPv4 addresses."""
    path = _path("names")
    listed = path.read_text("utf-8-sig", "replace").split() if path.exists() else []
    if wrong := [name for name in listed if not (_is_address(name) or _NAME.fullmatch(name))]:
        raise UsageError(f"{path} has {wrong[0]!r}. Write one host name or address on each line.")
    addresses = [
        each.address
        for interface in psutil.net_if_addrs().values()
        for each in interface
        if each.family == socket.AF_INET and not ipaddress.ip_address(each.address).is_loopback
    ]
    hostname = os.uname().nodename
    full_name = socket.getfqdn(hostname)
    own = [name for name in (full_name, hostname) if _NAME.fullmatch(name)]
    return [n for n in dict.fromkeys([*listed, *own, *addresses]) if not n.startswith("localhost")]


def install_steps(names: list[str]) -> list[Step]:
    all_names = [*names, *LOOPBACK_NAMES]
    return [
        write_file(_path("names"), "".join(f"{name}\n" for name in names)),
        *(_key_step(_path(name)) for name in ("ca.key", "store.key")),
        Step(
            f"Make the certificate authority {authority_path()} with openssl",
            lambda: _issue(all_names, is_authority=True),
            lambda: _belongs_to(authority_path(), _path("ca.key")),
        ),
        Step(
            f"Make the certificate {_path('store.pem')} for {', '.join(all_names)} with openssl",
            lambda: _issue(all_names, is_authority=False),
            lambda: _is_valid_for(all_names),
        ),
    ]


def key_access_steps() -> list[Step]:
    """Returns the steps that let the store read its key. Its package makes the group."""
    key = _path("store.key")
    return [command("chgrp", "influxdb", key), command("chmod", "640", key)]


def _path(name: str) -> Path:
    return system_path(SERVER_FOLDER) / name


def _key_step(path: Path) -> Step:
    title = f"Make the key {path} with openssl (mode {PRIVATE:o})"
    return Step(title, lambda: replace_file(path, call(*_NEW_KEY), PRIVATE), path.exists)


def _issue(names: list[str], is_authority: bool) -> None:
    entries = ", ".join(f"{'IP' if _is_address(name) else 'DNS'}:{name}" for name in names)
    with tempfile.TemporaryDirectory() as folder:
        config, request = Path(folder, "config"), Path(folder, "request")
        config.write_text(_CONFIG.format(names=entries))
        new = ("openssl", "req", "-new", "-config", config)
        terms = ("-days", DAYS, "-set_serial", str(secrets.randbits(127)), "-extensions")
        if is_authority:
            subject = ("-key", _path("ca.key"), "-subj", "/CN=gpumon authority")
            replace_file(
                authority_path(), call(*new, *subject, "-x509", *terms, "authority"), PUBLIC
            )
            return
        request.write_text(call(*new, "-key", _path("store.key"), "-subj", "/CN=gpumon store"))
        signer = ("-CA", authority_path(), "-CAkey", _path("ca.key"), "-extfile", config)
        signed = call("openssl", "x509", "-req", "-in", request, *signer, *terms, "store")
        replace_file(_path("store.pem"), signed, PUBLIC)


def _is_valid_for(names: list[str]) -> bool:
    verify = ("openssl", "verify", "-CAfile", authority_path())
    return _belongs_to(_path("store.pem"), _path("store.key")) and all(
        succeeds(
            *verify, "-verify_ip" if _is_address(n) else "-verify_hostname", n, _path("store.pem")
        )
        for n in names
    )


def _belongs_to(certificate: Path, key: Path) -> bool:
    if not (certificate.exists() and key.exists()):
        return False
    public_key = call("openssl", "x509", "-in", certificate, "-noout", "-pubkey")
    return public_key == call("openssl", "pkey", "-in", key, "-pubout")


def _is_address(name: str) -> bool:
    try:
        return bool(ipaddress.ip_address(name))
    except ValueError:
        return False
