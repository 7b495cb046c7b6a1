"""The output options and the printing that several commands share."""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpumon.cli.options import FILES
from gpumon.model.errors import Failure, UsageError, log

if TYPE_CHECKING:
    from rich.console import RenderableType

STDOUT = "-"


def _check_html_name(context: click.Context, _option: object, text: str | None) -> str | None:
    if text is None or text == STDOUT or context.resilient_parsing:
        return text
    if not text.lower().endswith((".html", ".htm")):
        raise UsageError(f"--html would write to {text!r}. Give a name that ends in .html.")
    return text


html_option = click.option(
    "--html",
    is_flag=False,
    flag_value=STDOUT,
    callback=_check_html_name,
    metavar="[FILE]",
    shell_complete=FILES,
    help="Write a page with charts to FILE, or print it.",
)


def write_text(text: str, path: str = STDOUT) -> None:
    data = (text.removesuffix("\n") + "\n").encode()
    if path == STDOUT:
        click.echo(data, nl=False)
    else:
        write_file(data, path)


def write_file(data: bytes, path: str) -> None:
    try:
        Path(path).write_bytes(data)
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    log.info("Wrote %s", path)


def print_view(view: "RenderableType") -> None:
    from gpumon.views.terminal.console import open_console

    open_console().print(view, crop=False)  # a line that is too wide must not lose its numbers


def row_count(text: str) -> int:
    """Parses the value of --rows."""
    if text.lower() == "all":
        return sys.maxsize
    if not text.isdecimal() or not int(text):
        raise click.BadParameter("give a number from 1, or all.")
    return int(text)


def print_csv(lines: Iterable[str], currency: str | None) -> None:
    """A new file may be opened in a spreadsheet. A pipe leads to a program."""
    from gpumon.views.csv_tables import marked_for_excel

    status = os.fstat(sys.stdout.fileno()) if currency else None
    is_new_file = status and stat.S_ISREG(status.st_mode) and not status.st_size
    print_text([marked_for_excel(lines, currency)] if is_new_file else lines)


def print_text(pieces: Iterable[str]) -> None:
    """Prints in UTF-8 whatever the locale is, because the output is meant for a file."""
    sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
    sys.stdout.flush()
