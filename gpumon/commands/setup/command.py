"""Puts the steps of `gpumon setup` in order, and refuses to start where they cannot work."""

import os

from gpumon.commands.setup import program, recorder, settings_files, slurm, units
from gpumon.commands.setup.steps import Say, SetupFault, print_steps, run_steps
from gpumon.model.errors import Failure


def set_up(dry_run: bool, say: Say) -> None:
    found = slurm.find_slurm()
    steps = [
        *program.install_steps(),
        *recorder.install_steps(found),
        *settings_files.install_steps(),
        *recorder.start_steps(),
    ]
    if dry_run:
        print_steps(steps, say)
        return
    if not units.has_systemd():
        raise Failure("systemd does not run here.", SetupFault.NO_SYSTEMD)
    if os.geteuid():
        raise Failure("Setup needs root.", SetupFault.NO_ROOT)
    program.refuse_hidden_program()
    os.umask(0o022)
    run_steps(steps, say)
    if found:
        say(slurm.advice(found))
