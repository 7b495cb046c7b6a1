"""Prints the checks of `gpumon doctor`."""

from collections.abc import Iterable, Mapping

import click

from gpumon.model.checks import NOTE, OK, PROBLEM, Check
from gpumon.model.formats import counted
from gpumon.model.points import printable

_COLOURS = {OK: "green", NOTE: "yellow", PROBLEM: "red"}


def show_checks(sections: Mapping[str, Iterable[Check]]) -> int:
    """Prints each check as soon as it is done. Returns the number of problems."""
    problems = 0
    for title, checks in sections.items():
        click.secho(title, bold=True)
        for level, text in checks:
            click.echo(f"  {click.style(level.ljust(7), fg=_COLOURS[level])} {printable(text)}")
            problems += level == PROBLEM
    click.echo(f"{counted(problems, 'problem') if problems else 'No problems'} found.")
    return problems
