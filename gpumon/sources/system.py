"""The machine's own folders and names."""

import os
import pwd

from gpumon.config.shared import system_path


def read_start(path: str, size: int = 4096) -> bytes:
    """Of a file in /proc. This takes half the time of `open`, which counts for each process."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def boot_id() -> str:
    try:
        return system_path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def user_name(user_id: int) -> str:
    try:
        return pwd.getpwuid(user_id).pw_name
    except KeyError:
        return str(user_id)
