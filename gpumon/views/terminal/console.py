"""The console that commands print to."""

import os

from rich.console import Console

UNLIMITED_COLUMNS = 10_000


def open_console(stderr: bool = False) -> Console:
    """Opens the console. Lines for a pipe or a file are not wrapped, unless COLUMNS is set."""
    console = Console(stderr=stderr)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = UNLIMITED_COLUMNS
    return console
