"""gpumon top."""

import logging
import signal
import sys
import time
from dataclasses import replace
from typing import Any

import click

from gpumon.cli.help import READ_OPTIONS, Command
from gpumon.cli.options import settings_from, settings_options
from gpumon.config import parsing
from gpumon.model.errors import UsageError, log

LOCAL_PAUSE, DATABASE_PAUSE = 1.0, 5.0


def _duration(text: str) -> float:
    try:
        return parsing.duration(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


@click.command(cls=Command)
@click.option("--once", is_flag=True, help="Print every GPU once. The default in a pipe.")
@click.option("--json", "as_json", is_flag=True, help="Print once, as JSON.")
@click.option(
    "--free",
    type=click.IntRange(1),
    metavar="N",
    help="Print N free GPUs of this machine, as a value for CUDA_VISIBLE_DEVICES.",
)
@click.option("--local", is_flag=True, help="Read this machine even if a server is set.")
@click.option("--hostname", "only_host", metavar="NAME", help="Only this host of the database.")
@click.option(
    "--since",
    type=_duration,
    default="48h",
    metavar="DURATION",
    help="List silent hosts that wrote within this time. Default: 48h.",
)
@settings_options("gpus", "demo", *READ_OPTIONS)
def command(
    once: bool,
    as_json: bool,
    free: int | None,
    local: bool,
    only_host: str | None,
    since: float,
    **options: Any,
) -> None:
    """Show which GPUs are free and who holds the rest.

    With a server set, this shows every host in the database; otherwise it reads this machine.
    """
    from gpumon.commands import top as fleet
    from gpumon.queries.fleet import free_uuids
    from gpumon.sources.claims import is_claimed
    from gpumon.views import json_shapes
    from gpumon.views.terminal import top, top_screen
    from gpumon.views.terminal.console import UNLIMITED_COLUMNS, open_console

    settings = replace(settings_from(options), polling_interval=LOCAL_PAUSE)
    if not settings.debug:
        log.setLevel(logging.ERROR)  # the table says it
    is_named = options["host"] or options["database"]
    local = local or bool(free) or not settings.endpoint or (settings.demo and not is_named)
    if local and only_host:
        raise UsageError("--hostname picks a host in a database, but this reads only this machine.")
    if free:
        if as_json:
            raise UsageError("--free prints one value, not JSON. Drop one of the two.")
        with fleet.this_machine(settings, with_idleness=False) as look:
            click.echo(",".join(free_uuids(look()[0], free, is_claimed)))
        return
    source = fleet.this_machine(settings) if local else fleet.database(settings, only_host, since)
    console = open_console()
    with source as look:
        if as_json:
            shape = json_shapes.top_shape(look(), time.time_ns(), settings.demo)
            click.echo(json_shapes.as_json(shape), nl=False)
        elif once or not (sys.stdout.isatty() and sys.stdin.isatty()) or console.is_dumb_terminal:
            hosts = look()
            lines = top.gpu_lines(hosts, time.time_ns(), console.width)
            console.print(top.summary(hosts, settings.demo), soft_wrap=True)
            if console.width >= UNLIMITED_COLUMNS and not console.is_terminal:
                click.echo("\n".join(line.plain for line in lines))  # much faster, and the same
            else:
                console.print(top_screen.clipped(lines))
            for line in top.problem_lines(hosts):
                console.print(line, soft_wrap=True)
        else:
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # restores the terminal
            top_screen.show_live(look, settings.demo, LOCAL_PAUSE if local else DATABASE_PAUSE)
