"""The gpumon command. Each subcommand's module is imported only when it runs."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from gpumon import __version__
from gpumon.cli.streams import never_fail_to_encode
from gpumon.config.parsing import closest
from gpumon.model.errors import Failure, UsageError

FIRST_COMMANDS = ("record", "top", "run", "report", "doctor")
COMMANDS = (*FIRST_COMMANDS, "health", "export", "jobs", "job", "serve")
UNKNOWN_HEALTH = 3  # for gpumon health, whose statuses 1 and 2 are verdicts
COMPLETION_VARIABLE = "_GPUMON_COMPLETE"


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = "record"
    never_fail_to_encode()
    if instruction := os.environ.get(COMPLETION_VARIABLE):
        from gpumon.cli.completion import complete

        sys.exit(complete(instruction))
    try:
        if words[:1] == ["--version"]:
            click.echo(f"gpumon {__version__}")
            sys.exit(0)
        if is_named := bool(words) and words[0] in COMMANDS:
            name = words.pop(0)
        else:
            refuse_misspelt_command(words)
        command = load_command(name)
        prog_name = "gpumon [record]" if name == "record" else f"gpumon {name}"
        sys.exit(command.main(words, prog_name, standalone_mode=False, obj=is_named) or 0)
    except click.UsageError as error:
        _exit(name, 2, f"{error.format_message()} See gpumon {name} --help.")
    except UsageError as error:
        _exit(name, 2, str(error))
    except Failure as error:
        _exit(name, 1, str(error))
    except click.Abort:
        sys.exit(130)


def load_command(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"gpumon.cli.{name}").command
    return command


def refuse_misspelt_command(words: Sequence[str]) -> None:
    is_lone = bool(words) and all(word.startswith("-") for word in words[1:2])
    if is_lone and words[0].isalpha():
        if words[0] in ("help", "version"):
            raise UsageError(f"There is no command {words[0]!r}. Did you mean --{words[0]}?")
        if words[0] in COMMANDS:
            raise UsageError(f"The command comes before the options: gpumon {words[0]} --...")
        if meant := closest(words[0], FIRST_COMMANDS, cutoff=0.75):
            raise UsageError(
                f"There is no command {words[0]!r}. Did you mean gpumon {meant}?"
                f" For a server of that name, write gpumon record {words[0]}."
            )


def _exit(command: str, status: int, message: str) -> NoReturn:
    click.echo(f"gpumon: {message}", err=True)
    sys.exit(UNKNOWN_HEALTH if command == "health" else status)
