"""gpumon doctor."""

import logging
from typing import Any

import click

from gpumon.cli.options import CONTEXT, STORE_OPTIONS, settings_from, settings_options
from gpumon.model.errors import log
from gpumon.model.points import printable

_COLOURS = {"ok": "green", "note": "yellow", "PROBLEM": "red"}


@click.command(context_settings=CONTEXT)
@settings_options(*STORE_OPTIONS, "gpus")
def command(**options: Any) -> int:
    """Check the driver, each GPU, the settings and the server. Exits 1 on a problem."""
    from gpumon.agent import doctor

    settings = settings_from(options)
    if not settings.debug:
        log.setLevel(logging.ERROR)  # the findings say it
    sections = {
        "Driver and GPUs": doctor.check_gpus,
        "Settings": doctor.check_settings,
        "Storage": doctor.check_store,
        "Daemon": doctor.check_daemon,
    }
    problems = 0
    for title, check in sections.items():
        click.secho(title, bold=True)
        for level, text in check(settings):
            click.echo(f"  {click.style(level.ljust(7), fg=_COLOURS[level])} {printable(text)}")
            problems += level == doctor.PROBLEM
    click.echo(f"{problems or 'No'} problem{'s' * (problems != 1)} found.")
    return 1 if problems else 0
