"""gpumon top."""

import gc
import logging
import sys
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from gpumon.cli.free_options import free_options, refuse_without_free
from gpumon.cli.help import READ_OPTIONS, Command
from gpumon.cli.options import settings_from, settings_options
from gpumon.config import parsing
from gpumon.config.settings import COST_OPTIONS
from gpumon.model.errors import Failure, UsageError, log

if TYPE_CHECKING:
    from gpumon.queries.fleet import HostNow

LOCAL_REFRESH_SECONDS = 1.0
OBJECTS_PER_COLLECTION = 50_000  # with Python's 700, a tenth of the start goes to the collector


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
    help="Print the UUIDs of N GPUs that are free now. It claims none; gpumon run --free does.",
)
@free_options
@click.option("--local", is_flag=True, help="Read this machine even if a server is set.")
@click.option("--hostname", "only_host", metavar="NAME", help="Only this host of the database.")
@click.option(
    "--since",
    type=_duration,
    metavar="DURATION",
    help="List only the silent hosts that wrote within this time. Default: all but the retired.",
)
@settings_options("gpus", "demo", "no_owners", *COST_OPTIONS, *READ_OPTIONS)
def command(
    once: bool,
    as_json: bool,
    free: int | None,
    model: str | None,
    min_memory: float | None,
    local: bool,
    only_host: str | None,
    since: float | None,
    **options: Any,
) -> None:
    """Show which GPUs are free and who holds the rest.

    With a server set, this shows every host in the database; otherwise it reads this machine.
    """
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    from gpumon.commands import top as fleet
    from gpumon.views.terminal import top
    from gpumon.views.terminal.console import UNLIMITED_COLUMNS, open_console

    refuse_without_free(free, model=model, min_memory=min_memory)
    settings = replace(
        settings_from(options, can_do_without=COST_OPTIONS), polling_interval=LOCAL_REFRESH_SECONDS
    )
    if not settings.debug:
        log.setLevel(logging.ERROR)  # the table shows what the warnings would say
    names_a_server = options["host"] or options["database"]
    local = local or bool(free) or not settings.endpoint or (settings.demo and not names_a_server)
    if local and only_host:
        raise UsageError("--hostname picks a host in a database, but this reads only this machine.")
    if options["no_owners"] and not local:
        raise UsageError("--no_owners is for this machine. Add --local, or give it to the daemons.")
    if free:
        if as_json:
            raise UsageError("--free prints one value, not JSON. Drop one of the two.")
        with fleet.this_machine(settings, with_idleness=False) as read_hosts:
            _print_free_gpus(read_hosts()[0], free, model, min_memory or 0)
        return
    console = open_console()
    is_terminal = sys.stdout.isatty() and sys.stdin.isatty() and not console.is_dumb_terminal
    if is_terminal and not (once or as_json):
        from gpumon.commands import top_screen

        sys.exit(top_screen.show(settings, local, only_host, since))
    source = fleet.this_machine(settings) if local else fleet.database(settings, only_host, since)
    with source as read_hosts:
        hosts = read_hosts()
        if as_json:
            from gpumon.views import json_shapes

            shape = json_shapes.top_shape(hosts, time.time_ns(), settings.demo)
            click.echo(json_shapes.as_json(shape), nl=False)
            return
        lines = top.gpu_lines(hosts, time.time_ns(), console.width)
        console.print(top.summary(hosts, settings.demo), soft_wrap=True)
        if console.width >= UNLIMITED_COLUMNS and not console.is_terminal:
            click.echo("\n".join(line.plain for line in lines))  # much faster than rich
        else:
            console.print(top.clipped(lines))
        for line in top.problem_lines(hosts):
            console.print(line, soft_wrap=True)


def _print_free_gpus(host: "HostNow", count: int, model: str | None, min_gib: float) -> None:
    """Prints UUIDs instead of indices, because CUDA can number GPUs in another order."""
    from gpumon.queries.availability import Requirements, choose, free_gpus
    from gpumon.views.fleet_text import too_few_free_text, why_never

    wanted = Requirements(model, min_gib)
    if not (chosen := choose(free_gpus(host.gpus, wanted), count)):
        raise Failure(why_never(host.gpus, count, wanted) or too_few_free_text(host, count, wanted))
    click.echo(",".join(gpu.uuid for gpu in chosen))
