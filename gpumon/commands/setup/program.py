"""Where the gpumon command is installed, and whether the service and all users can run it."""

import re
import stat
import sys
import sysconfig
from importlib.resources import files
from pathlib import Path

import gpumon
from gpumon.commands.setup.steps import SetupFault, Step, command
from gpumon.config.shared import HIDDEN_FROM_SERVICES, system_path
from gpumon.model.errors import Failure

USUAL_FOLDER = "/opt/gpumon/bin"  # the packaged files name this folder
INSTALL_COMMAND = 'python3 -m venv /opt/gpumon && /opt/gpumon/bin/pip install ".[notify]"'
_LINK = "/usr/local/bin/gpumon"


def program_path() -> Path:
    return Path(sysconfig.get_path("scripts"), "gpumon")


def packaged_file(name: str) -> str:
    """Returns a file that the package carries, with the folder where this gpumon is installed."""
    text = (files(__package__) / "files" / name).read_text()
    return text.replace(USUAL_FOLDER, str(program_path().parent))


def refuse_hidden_program() -> None:
    """Raises Failure if the service could not run this gpumon, as in a home folder."""
    program = program_path()
    problem = None if program.is_file() else f"{program} does not exist"
    if not re.fullmatch(r"[\w/.+@-]+", str(program)):
        problem = f"a unit cannot name the path {program}"
    for part in (program, Path(sys.executable), Path(gpumon.__file__)):
        if folder := closed_folder(part.resolve(), _environment()):
            problem = f"its user cannot enter {folder}"
    if problem:
        raise Failure(
            f"The service could not run this gpumon: {problem}. As root, in a clone, run"
            f" `{INSTALL_COMMAND}`, and then {USUAL_FOLDER}/gpumon setup.",
            SetupFault.HIDDEN_PROGRAM,
        )


def closed_folder(path: Path, environment: Path | None) -> Path | None:
    """Returns the folder that hides a file from the service. Setup itself opens `environment`."""
    for folder in reversed(path.parents):
        if str(folder) in HIDDEN_FROM_SERVICES:
            return folder
        is_opened = environment and folder.is_relative_to(environment)
        if not is_opened and folder.exists() and not folder.stat().st_mode & stat.S_IXOTH:
            return folder
    return None


def install_steps() -> list[Step]:
    program, link = program_path(), system_path(_LINK)
    steps = []
    if environment := _environment():  # pip follows root's umask, which may be 077
        parts = [environment / name for name in ("bin", "lib", "pyvenv.cfg")]
        steps += [
            command("chmod", "go+rX", environment, is_done=lambda: _are_readable([environment])),
            command("chmod", "-R", "go+rX", *parts, is_done=lambda: _are_readable(_below(parts))),
        ]
    return [*steps, command("ln", "-sfn", program, link, is_done=lambda: _is_linked(link))]


def removal_steps() -> list[Step]:
    link = system_path(_LINK)
    return [Step(f"rm {link}", link.unlink, lambda: not (link.is_symlink() and _is_linked(link)))]


def _environment() -> Path | None:
    """Returns the virtual environment that this gpumon is installed in."""
    return Path(sys.prefix).resolve() if sys.prefix != sys.base_prefix else None


def _below(paths: list[Path]) -> list[Path]:
    return [each for path in paths for each in (path, *path.rglob("*"))]


def _are_readable(paths: list[Path]) -> bool:
    return all(path.lstat().st_mode & stat.S_IROTH for path in paths)


def _is_linked(link: Path) -> bool:
    return link.resolve() == program_path().resolve()
