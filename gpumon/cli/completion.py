"""Shell completion, which click offers for a group of commands."""

import click
from click.shell_completion import CompletionItem, shell_complete

from gpumon.cli import COMMANDS, COMPLETION_VARIABLE, load_command


class _AllCommands(click.Group):
    """As `main` reads a command line: one that names no command is `record`'s."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        return load_command(cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_record = args and args[0] not in COMMANDS
        return super().parse_args(ctx, ["record", *args] if is_record else args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if incomplete.startswith("-"):
            record = load_command("record")
            return record.shell_complete(click.Context(record), incomplete)
        return super().shell_complete(ctx, incomplete)


def complete(instruction: str) -> int:
    """Prints a shell's script for `bash_source`, or answers that script. Returns the status."""
    return shell_complete(_AllCommands(), {}, "gpumon", COMPLETION_VARIABLE, instruction)
