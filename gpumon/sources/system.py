"""Small facts about this machine: its boot, its users, and files in /proc."""

import grp
import os
import pwd
from pathlib import Path

from gpumon.config.shared import system_path


def read_start(path: str, size: int = 4096) -> bytes:
    """Returns the start of a file in /proc. It takes half the time of the built-in `open`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def read_attribute(path: Path) -> str:
    """Returns the one value of a file in /sys, or an empty text if it cannot be read."""
    try:
        return read_start(str(path), 200).decode(errors="replace").strip()
    except OSError:
        return ""


def is_wsl() -> bool:
    return "microsoft" in read_attribute(system_path("/proc/sys/kernel/osrelease")).lower()


def boot_id() -> str:
    try:
        return system_path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def boot_seconds() -> float:
    """Returns when the machine was started, in seconds since 1970."""
    return float(Path("/proc/stat").read_bytes().partition(b"\nbtime ")[2].split()[0])


def user_name(user_id: int) -> str:
    try:
        return pwd.getpwuid(user_id).pw_name
    except KeyError:
        return str(user_id)


def primary_group(user: str) -> str | None:
    """Returns the name of the user's primary group, or else its number. It can block for long."""
    try:
        group_id = pwd.getpwnam(user).pw_gid
    except KeyError:
        return None
    try:
        return grp.getgrgid(group_id).gr_name
    except KeyError:
        return str(group_id)
