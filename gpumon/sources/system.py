"""The machine's own folders and names."""

import os
import pwd
from pathlib import Path


def system_path(path: str) -> Path:
    """Tests move the root, so that they neither read this machine's faults nor add to them."""
    return Path(os.environ.get("GPUMON_SYSTEM_ROOT", "/"), path.lstrip("/"))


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
