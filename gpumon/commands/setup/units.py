"""Steps that install, start and remove systemd units."""

from pathlib import Path

from gpumon.commands.setup.steps import (
    SetupFault,
    Step,
    call,
    command,
    remove_file,
    succeeds,
    write_file,
)
from gpumon.config.shared import system_path
from gpumon.model.errors import Failure

RECORDER, PAGES, STORE = "gpumon.service", "gpumon-serve.service", "influxdb.service"
HEADER = "# gpumon setup replaces this file. Make your own changes with systemctl edit.\n"
RELOAD = command("systemctl", "daemon-reload")


def has_systemd() -> bool:
    return system_path("/run/systemd/system").is_dir()


def unit_path(unit: str) -> Path:
    return system_path("/etc/systemd/system") / unit


def drop_in_folder(unit: str) -> Path:
    return unit_path(f"{unit}.d")


def write_unit_file(path: Path, text: str) -> Step:
    return write_file(path, HEADER + text)


def is_installed(unit: str) -> bool:
    return unit_path(unit).exists()


def start_steps(unit: str) -> list[Step]:
    """Returns the steps that run the unit with its new files, now and after each boot."""
    return [RELOAD, command("systemctl", "enable", unit), command("systemctl", "restart", unit)]


def removal_steps(unit: str) -> list[Step]:
    return [
        command("systemctl", "disable", "--now", unit, is_done=lambda: not is_installed(unit)),
        Step(
            f"systemctl reset-failed {unit}",
            lambda: succeeds("systemctl", "reset-failed", unit),
            lambda: not is_installed(unit),
        ),
        remove_file(unit_path(unit)),
    ]


def is_active(unit: str) -> bool:
    return has_systemd() and succeeds("systemctl", "is-active", unit)


def raise_if_stopped(unit: str) -> None:
    """Raises Failure if the unit has given up. A unit that restarts may still succeed."""
    state = call("systemctl", "show", "--property=ActiveState", "--value", unit).strip()
    if state in ("failed", "inactive"):
        raise Failure(f"{unit} has stopped. {log_hint(unit)}", SetupFault.UNIT_STOPPED)


def log_hint(unit: str) -> str:
    return f"`journalctl -u {unit} -e` says why."
