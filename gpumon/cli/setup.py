"""The arguments of `gpumon setup`."""

import logging
from pathlib import Path

import click

from gpumon.cli.help import Command
from gpumon.cli.options import FILES
from gpumon.model.errors import Failure, UsageError, log


@click.command(cls=Command)
@click.option("--server", is_flag=True, help="Also set up the store, the pages and the alerts.")
@click.option("--join", metavar="FILE", shell_complete=FILES, help="Record into that server.")
@click.option("--remove", is_flag=True, help="Take away what setup made. The data stays.")
@click.option("--dry_run", is_flag=True, help="Print each file and command, and change nothing.")
def command(server: bool, join: str | None, remove: bool, dry_run: bool) -> int:
    """Install this machine's service, or upgrade it. Needs root and systemd.

    It is safe to run again. It ends with gpumon doctor, and exits 1 on a problem.
    """
    from gpumon.commands.doctor import run_checks
    from gpumon.commands.setup import command as setup
    from gpumon.commands.setup.settings_files import users_settings
    from gpumon.commands.setup.steps import Dialog
    from gpumon.views.terminal.doctor import show_checks

    if server + (join is not None) + remove > 1:
        raise UsageError("Give only one of --server, --join and --remove.")
    log.setLevel(logging.ERROR)  # the checks show each warning
    if remove:
        setup.remove(dry_run, click.echo)
        return 0
    request = setup.Request(server, None if join is None else Path(join), dry_run)
    plan = setup.set_up(request, Dialog(click.echo, _confirm, _ask))
    if dry_run:
        click.echo("gpumon doctor")
        return 0
    checks = run_checks(users_settings())
    if not plan.has_recorder:
        del checks["Driver and GPUs"], checks["Daemon"]
    click.echo()
    problems = show_checks(checks)
    for advice in plan.advice:
        click.echo(f"\n{advice()}")
    return 1 if problems else 0


def _confirm(question: str) -> bool:
    try:
        return click.confirm(question)
    except click.Abort:  # also at the end of the input
        click.echo()
        return False


def _ask(question: str, is_secret: bool) -> str:
    try:
        return str(click.prompt(question, hide_input=is_secret))
    except click.Abort:
        raise Failure("No answer was given.") from None
