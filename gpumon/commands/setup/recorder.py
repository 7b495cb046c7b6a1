"""The service that records this machine: its user, its unit, and its first sample."""

import contextlib
import grp
import pwd
from pathlib import Path

from gpumon.commands.setup import earlier_install, slurm, units
from gpumon.commands.setup.program import packaged_file
from gpumon.commands.setup.steps import (
    Step,
    command,
    remove_empty_folder,
    remove_file,
    remove_folder,
    wait_for,
)
from gpumon.config.settings import SERVICE_FOLDER
from gpumon.config.shared import system_path
from gpumon.health.shared_files import shared_folders
from gpumon.health.status_file import read_statuses
from gpumon.model.errors import Failure

USER = "gpumon"
START_SECONDS = 180  # without persistence mode, the driver alone can take 30 s


def install_steps(found_slurm: slurm.Slurm | None) -> list[Step]:
    group = ["--gid", USER] if _has_group(USER) and not _has_user() else ["--user-group"]
    return [
        *earlier_install.takeover_steps(),
        command(
            *("useradd", "--system", *group, "--no-create-home", "--home-dir", SERVICE_FOLDER),
            *("--shell", "/usr/sbin/nologin", USER),
            is_done=_has_user,
        ),
        units.write_unit_file(units.unit_path(units.RECORDER), packaged_file(units.RECORDER)),
        units.write_unit_file(_kernel_log_drop_in(), packaged_file("kernel-log.conf")),
        *slurm.install_steps(found_slurm),
    ]


def start_steps() -> list[Step]:
    return [
        *units.start_steps(units.RECORDER),
        Step("Wait for the service's first sample", lambda: wait_for(_check_status, START_SECONDS)),
    ]


def removal_steps() -> list[Step]:
    folder = system_path(SERVICE_FOLDER)
    return [
        *units.removal_steps(units.RECORDER),
        remove_file(_kernel_log_drop_in()),
        *slurm.removal_steps(),
        remove_empty_folder(units.drop_in_folder(units.RECORDER)),
        remove_folder(shared_folders()[0]),
        # The next new user may get the same ID, and must not own the data.
        command(
            "chown",
            "-R",
            "root:root",
            folder,
            is_done=lambda: not (_has_user() and folder.is_dir()),
        ),
        command("userdel", USER, is_done=lambda: not _has_user()),
    ]


def _check_status() -> None:
    units.raise_if_stopped(units.RECORDER)
    if not any(status.is_live for status in read_statuses(system_only=True)):
        raise Failure(f"The service takes no sample. {units.log_hint(units.RECORDER)}")


def _kernel_log_drop_in() -> Path:
    return units.drop_in_folder(units.RECORDER) / "kernel-log.conf"


def _has_user() -> bool:
    with contextlib.suppress(KeyError):
        return bool(pwd.getpwnam(USER))
    return False


def _has_group(name: str) -> bool:
    with contextlib.suppress(KeyError):
        return bool(grp.getgrnam(name))
    return False
