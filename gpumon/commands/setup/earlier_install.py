"""Takes over a unit that was installed by hand, as the manuals of 0.1 and 0.2 said."""

import os
import re

from gpumon.commands.setup import units
from gpumon.commands.setup.program import packaged_file, program_path
from gpumon.commands.setup.steps import PRIVATE, Step, command, write_file
from gpumon.config.settings import SERVICE_FOLDER
from gpumon.config.shared import system_path
from gpumon.storage.sqlite.database import FILE_NAME

_DYNAMIC_USER = "DynamicUser=yes"
_LINES_ONLY_IN_0_1 = (_DYNAMIC_USER, "UMask=0077")


def takeover_steps() -> list[Step]:
    """Returns the steps that must run before the unit is replaced."""
    path = units.unit_path(units.RECORDER)
    try:
        text = path.read_text(errors="replace")
    except OSError:  # there is no unit, or this is a user's dry run
        return []
    if not text or text.startswith(units.HEADER):
        return []
    steps = []
    if _DYNAMIC_USER in text.splitlines():
        # While that unit runs, its temporary user has the name that the lasting user needs.
        steps += [command("systemctl", "stop", units.RECORDER)]
        history = system_path(SERVICE_FOLDER).glob(f"{FILE_NAME}*")
        steps += [_make_readable(str(file)) for file in sorted(history)]
    steps += [write_file(path.with_name(f"{path.name}.before-setup"), text, PRIVATE, shown="")]
    if changes := own_changes(text):
        drop_in = units.drop_in_folder(units.RECORDER) / "from-earlier-unit.conf"
        without_values = re.sub(r"=.+", "=...", changes)  # a value may have a password
        mode = path.stat().st_mode & 0o777
        steps += [write_file(drop_in, changes, mode, shown=without_values)]
    return steps


def own_changes(unit: str) -> str:
    """Returns a drop-in with the lines of the unit that no release had, or an empty text."""
    known = {*packaged_file(units.RECORDER).splitlines(), *_LINES_ONLY_IN_0_1}
    section, kept = "", []
    for line in map(str.strip, unit.replace("\\\n", " ").splitlines()):
        line = re.sub(r"^ExecStart=\S*/gpumon(?=\s|$)", f"ExecStart={program_path()}", line)
        if line.startswith("["):
            section = line
        elif line and line[0] not in "#;" and line not in known:
            reset = ["ExecStart="] if line.startswith("ExecStart=") else []
            kept += [*filter(None, [section]), *reset, line]
            section = ""
    return "".join(f"{line}\n" for line in kept)


def _make_readable(file: str) -> Step:
    """SQLite may remove its -wal and -shm files when the service stops."""
    return command("chmod", "go+r", file, is_done=lambda: not os.path.exists(file))
