"""Starts a module of gpumon as a child process, for work that must not hold the daemon's GIL."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpumon.config.settings import Settings


def start_module(name: str, stderr: int) -> "subprocess.Popen[bytes]":
    # The child must import the same modules as this process, and none from the working folder.
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-m", name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        cwd="/",
        env=os.environ | {"PYTHONPATH": path},
        start_new_session=True,  # so that Ctrl-C reaches only the parent
    )


def settings_for_child(settings: Settings, is_daemon: bool) -> Settings:
    """A child has another working folder, and sends no messages."""
    if is_daemon:  # its child must read the daemon's own history, and not that of the service
        settings = replace(settings, state_dir=settings.state_folder)
    paths: dict[str, Any] = {
        name: value.absolute() for name, value in vars(settings).items() if isinstance(value, Path)
    }
    return replace(settings, **paths, notify=())
