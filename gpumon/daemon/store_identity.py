"""Tells whether two daemons record into the same store and series, however they spell it."""

import contextlib
import ipaddress
import os
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

from gpumon.config.locks import fingerprint
from gpumon.config.parsing import DEFAULT_PORTS
from gpumon.config.settings import Settings
from gpumon.model.errors import PartErrors
from gpumon.sampling.poller import Poller

LOOKUP_WAIT_SECONDS, LOOKUP_RETRY_SECONDS = 0.3, 60.0
THIS_MACHINE = "localhost"
# On these ports, one proxy often serves several stores, and tells them apart by name.
_PROXY_PORTS = (80, 443)
_OWN_IPV4 = re.compile(r"\|-- (\S+)\n(?: +/.*\n)*? +/32 host LOCAL")


class StoreIdentity:
    """Two daemons have the same store if their `key` is equal and their `hosts` overlap."""

    def __init__(self, settings: Settings, errors: PartErrors) -> None:
        series = (settings.labels.series, settings.demo)
        self._lookup: Poller | None = None
        if not (endpoint := settings.endpoint):
            self.key, self.hosts = fingerprint(*series, _folder_id(settings)), {THIS_MACHINE}
            return
        url = urlsplit(endpoint.url)
        port = url.port or DEFAULT_PORTS[url.scheme]
        self.key = fingerprint(*series, port, url.path, endpoint.database)
        self._name = (url.hostname or "").rstrip(".")
        self.hosts = _aliases({self._name})
        self._needs_lookup = not (
            THIS_MACHINE in self.hosts or _is_address(self._name) or port in _PROXY_PORTS
        )
        if self._needs_lookup:  # at a boot, the name server may not answer yet
            self._lookup = Poller(self._look_up, LOOKUP_RETRY_SECONDS, errors)
            self._lookup.has_polled.wait(LOOKUP_WAIT_SECONDS)
            if not self._needs_lookup:
                self._lookup.stop()

    def close(self) -> None:
        if self._lookup:
            self._lookup.stop()

    def _look_up(self) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            found = socket.getaddrinfo(self._name, None, type=socket.SOCK_STREAM)
            self.hosts = _aliases({self._name, *(str(each[4][0]) for each in found)})
            self._needs_lookup = False
            self.close()


def _folder_id(settings: Settings) -> object:
    """Returns the folder's inode: in a container, the same path can be another folder."""
    folder = settings.state_folder
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return os.path.realpath(folder)
    return status.st_dev, status.st_ino


def _aliases(hosts: set[str]) -> set[str]:
    """Returns the names and addresses, with all of this machine's if they lead to this machine."""
    own = {THIS_MACHINE, os.uname().nodename.lower(), *own_addresses()}
    addresses = [ipaddress.ip_address(host) for host in hosts if _is_address(host)]
    is_local = any(address.is_loopback or address.is_unspecified for address in addresses)
    return hosts | own if is_local or hosts & own else hosts


def own_addresses() -> set[str]:
    """psutil would give them too, but the daemon has no other use for it, and it takes 1 MiB."""
    found = set()
    with contextlib.suppress(OSError):
        found |= set(_OWN_IPV4.findall(Path("/proc/net/fib_trie").read_text()))
    with contextlib.suppress(OSError):
        lines = Path("/proc/net/if_inet6").read_bytes().splitlines()
        found |= {str(ipaddress.IPv6Address(int(line[:32], 16))) for line in lines}
    return found


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
