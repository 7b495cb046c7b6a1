"""gpumon doctor."""

import logging
from typing import Any

import click

from gpumon.cli.options import CONTEXT, STORE_OPTIONS, settings_from, settings_options
from gpumon.model.errors import log


@click.command(context_settings=CONTEXT)
@settings_options(*STORE_OPTIONS, "gpus")
def command(**options: Any) -> int:
    """Check the driver, each GPU, the settings and the server. Exits 1 on a problem."""
    from gpumon.agent.doctor import examine
    from gpumon.views.terminal.doctor import show_checks

    settings = settings_from(options)
    if not settings.debug:
        log.setLevel(logging.ERROR)  # the checks say it
    return 1 if show_checks(examine(settings)) else 0
