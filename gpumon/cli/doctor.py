"""The command `gpumon doctor`."""

import logging
from typing import Any

import click

from gpumon.cli.help import READ_OPTIONS, Command
from gpumon.cli.options import settings_from, settings_options
from gpumon.config.settings import EXTRA_OPTIONS, FILE_OPTIONS
from gpumon.model.errors import UsageError, log


@click.command(cls=Command)
@click.option("--send_test", is_flag=True, help="Send a test message to each --notify URL.")
@settings_options("hostname", *READ_OPTIONS, "gpus", "notify", *FILE_OPTIONS, "currency")
def command(send_test: bool, **options: Any) -> int:
    """Check the driver, each GPU, the settings and the server. Exits 1 on a problem."""
    from gpumon.commands.doctor import run_checks
    from gpumon.views.terminal.doctor import show_checks

    settings = settings_from(options, can_do_without=EXTRA_OPTIONS)
    if not settings.debug:
        log.setLevel(logging.ERROR)  # the checks already show each warning
    if send_test and not settings.notify:
        raise UsageError("--send_test has no one to send to. Give --notify, or GPUMON_NOTIFY.")
    return 1 if show_checks(run_checks(settings, send_test)) else 0
