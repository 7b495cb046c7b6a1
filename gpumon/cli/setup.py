"""The arguments of `gpumon setup`."""

import click

from gpumon.cli.help import Command


@click.command(cls=Command)
@click.option("--dry_run", is_flag=True, help="Print each file and command, and change nothing.")
def command(dry_run: bool) -> int:
    """Install this machine's service, or upgrade it. Needs root and systemd."""
    from gpumon.commands.doctor import run_checks
    from gpumon.commands.setup.command import set_up
    from gpumon.config.settings import load_settings
    from gpumon.views.terminal.doctor import show_checks

    set_up(dry_run, click.echo)
    return 0 if dry_run else int(bool(show_checks(run_checks(load_settings()))))
