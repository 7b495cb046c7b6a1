"""The machine's own folders and names."""

import pwd

from gpumon.config.shared import system_path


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
