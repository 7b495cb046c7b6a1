"""gpumon export."""

from typing import Any

import click

from gpumon.cli.help import READ_OPTIONS, Command
from gpumon.cli.options import (
    period_from,
    period_options,
    selection_from,
    settings_from,
    settings_options,
)
from gpumon.cli.output import print_text
from gpumon.model.catalogue import GPU, STORED


@click.command(cls=Command)
@click.option(
    "--measurement",
    type=click.Choice(STORED, case_sensitive=False),
    default=GPU,
    metavar="NAME",
    help=f"One of {', '.join(STORED)}. Default: gpu.",
)
@period_options
@settings_options("demo", *READ_OPTIONS)
def command(measurement: str, **options: Any) -> None:
    """Print the raw points of a period, oldest first, as CSV in gpumon's log format."""
    from gpumon.commands.store import opened_store
    from gpumon.queries.export import export
    from gpumon.views.csv_tables import export_csv

    settings, period = settings_from(options), period_from(options)
    with opened_store(settings, period) as (reader, _):
        print_text(export_csv(export(reader, measurement, period, selection_from(options))))
