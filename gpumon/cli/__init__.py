"""The gpumon command. The module of each subcommand is imported only when it is needed."""

import importlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import click

from gpumon import __version__
from gpumon.cli.streams import replace_unencodable_output
from gpumon.model.errors import Failure, UsageError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

COMMANDS = (
    *("record", "report", "top", "run", "jobs", "job", "health", "export", "serve", "doctor"),
    "setup",
)
UNKNOWN_HEALTH = 3  # the exit status of gpumon health on an error; 1 and 2 are its verdicts


class _Commands(click.Group):
    """All subcommands. A command line that names no subcommand belongs to `record`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        return load_command(cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = names_command = bool(args) and args[0] in COMMANDS  # `record` reads ctx.obj
        if names_command or (ctx.resilient_parsing and not args):  # the shell may offer commands
            return super().parse_args(ctx, args)
        return super().parse_args(ctx, ["record", *args])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        if incomplete.startswith("-"):
            record = load_command("record")
            return record.shell_complete(click.Context(record), incomplete)
        return super().shell_complete(ctx, incomplete)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = words[0] if words and words[0] in COMMANDS else "record"
    replace_unencodable_output()
    if words[:1] == ["--version"]:
        click.echo(f"gpumon {__version__}")
        sys.exit(0)
    try:
        sys.exit(_Commands().main(words, "gpumon", standalone_mode=False) or 0)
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


def _exit(command: str, status: int, message: str) -> NoReturn:
    click.echo(f"gpumon: {message}", err=True)
    sys.exit(UNKNOWN_HEALTH if command == "health" else status)
