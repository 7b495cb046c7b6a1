"""Claims on GPUs, so that two runs never get the same one.

A claim is a socket with an abstract name: any user can hold one, and it ends with its process.
"""

import errno
import socket

from gpumon.config.locks import fingerprint
from gpumon.config.shared import system_path


def claim(uuid: str) -> socket.socket | None:
    """Returns the claim, which lasts until it is closed, or None if another process has it."""
    held = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        held.bind(_name(uuid))
    except OSError as error:
        held.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return held


def is_claimed(uuid: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(_name(uuid)) == 0


def _name(uuid: str) -> str:
    return f"\0gpumon-claim-{fingerprint(system_path('/'), uuid)}"
