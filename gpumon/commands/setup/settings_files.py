"""The two settings files. Setup changes single lines in them, and keeps all others."""

from gpumon.commands.setup.steps import PRIVATE, PUBLIC, Step, write_file
from gpumon.config.shared import MACHINE_FILE, system_path

SERVICE_FILE = "/etc/gpumon-service.env"
_NEW_FILES = {
    MACHINE_FILE: (PUBLIC, "# Settings for the service and for everyone's commands.\n"),
    SERVICE_FILE: (PRIVATE, "# Secret settings, which only the services get.\n"),
}


def install_steps() -> list[Step]:
    return [
        write_file(system_path(name), text, mode)._replace(is_done=system_path(name).exists)
        for name, (mode, text) in _NEW_FILES.items()
    ]
