"""The arguments of `gpumon health`."""

import logging
import time
from typing import Any

import click

from gpumon.cli import UNKNOWN_HEALTH
from gpumon.cli.help import READ_OPTIONS, Command
from gpumon.cli.options import completes, settings_from, settings_options
from gpumon.model.errors import UsageError, log

# The exit statuses for healthy, degraded and faulty.
_EXIT_CODES = {"nagios": (0, 1, 2), "node-problem-detector": (0, 0, 1)}


@click.command(cls=Command)
@click.argument("gpu", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--hostname", "only_host", metavar="NAME", help="Read this host from the store.")
@click.option("--clear", is_flag=True, help="Clear the faults of GPU, or of `all`.")
@click.option(
    "--exit_codes",
    metavar="CONVENTION",
    default="nagios",
    shell_complete=completes(*_EXIT_CODES),
    help="nagios, or node-problem-detector: 1 if faulty, and 0 if only degraded.",
)
@click.option("--system_daemon", is_flag=True, help="Ignore daemons that ordinary users run.")
@settings_options("gpus", "demo", *READ_OPTIONS)
def command(
    gpu: str | None,
    as_json: bool,
    only_host: str | None,
    clear: bool,
    exit_codes: str,
    system_daemon: bool,
    **options: Any,
) -> int:
    """Say whether this machine is fit for work, with a line for each problem.

    With GPU (an index, UUID, PCI address or serial number), print a report on that board for
    its vendor. Exits with 0 if healthy, 1 if degraded, 2 if faulty and 3 if the health is unknown.
    """
    from gpumon.commands import health as health_command
    from gpumon.queries.health import overall_health
    from gpumon.views import json_shapes
    from gpumon.views.terminal.health import show_board, show_host

    if exit_codes not in _EXIT_CODES:
        raise UsageError(f"--exit_codes: give {' or '.join(_EXIT_CODES)}.")
    settings = settings_from(options)
    if not settings.debug:
        log.setLevel(logging.ERROR)  # the output already names each problem
    if clear:
        if not gpu or only_host or settings.demo:
            raise UsageError(
                "--clear needs a GPU of this machine. Write gpumon health --clear 0, or all."
            )
        health_command.clear(settings, gpu, system_daemon)
    if only_host is None:
        host = health_command.this_machine(settings, system_daemon)
    else:
        host = health_command.stored_host(settings, only_host)
    if gpu and not clear:
        report = health_command.board_report(settings, host, gpu)
        health, shape = report.health, json_shapes.board_shape(report, time.time_ns())
    else:
        health, shape = overall_health(host), json_shapes.health_shape(host, time.time_ns())
    if as_json:
        click.echo(json_shapes.as_json(shape), nl=False)
    elif gpu and not clear:
        show_board(report)
    else:
        show_host(host)
    return UNKNOWN_HEALTH if health is None else _EXIT_CODES[exit_codes][health]
