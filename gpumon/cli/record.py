"""The command `gpumon record`, which also runs when no command is named."""

import sys
from itertools import islice
from typing import Any

import click

from gpumon.cli import COMMANDS, load_command, refuse_misspelt_command
from gpumon.cli.help import Command
from gpumon.cli.options import settings_from, settings_options
from gpumon.config.parsing import closest
from gpumon.config.settings import OPTIONS, PRICE_OPTIONS
from gpumon.model.errors import UsageError, log

POSITIONAL = ("host", "username", "password", "database", "port", "series_name")
_SETTINGS = [name for name in OPTIONS if name not in (*PRICE_OPTIONS, "debug")]
_OWN_OPTIONS = (*_SETTINGS, "tag", "debug", "env_file", "help", "version")
# Words that users type for an option, and never mean as a tag. `closest` would not find them.
_SYNONYMS = {
    "db": "database",
    "interval": "polling_interval",
    "ip_or_url": "host",
    "json": "csv",
    "pass": "password",
    "pwd": "password",
    "retention": "retention_duration",
    "series": "series_name",
    "url": "host",
    "verbose": "debug",
}
_FREE_FORM_KEYS = "gpumon.free_form_keys"  # in click's Context.meta


class RecordCommand(Command):
    """A command that takes each unknown --KEY VALUE or --KEY=VALUE as a tag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # the shell asks for the completion of an unfinished line
            ctx.ignore_unknown_options = True
            return super().parse_args(ctx, args)
        words, known = iter(args), []
        for word in words:
            if word == "--":
                known += [word, *words]
            elif word.startswith("--"):
                key, equals, value = word[2:].partition("=")
                if (name := key.replace("-", "_")) not in _OWN_OPTIONS:
                    tag = _free_form_tag(key, value if equals else next(words, None))
                    known.append(f"--tag={tag}")
                    ctx.meta.setdefault(_FREE_FORM_KEYS, []).append(key)
                elif not equals and name != "help" and _takes_value(name):
                    known += [word, *islice(words, 1)]  # its value may start with a dash
                else:
                    known.append(word)
            elif word.startswith("-") and word not in ("-", "-h"):
                # The message does not repeat the word, because it may be a password.
                raise UsageError(
                    "Options start with two dashes. Put -- before an argument that starts with one."
                )
            else:
                known.append(word)
        return super().parse_args(ctx, known)

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage("gpumon [record]", " ".join(self.collect_usage_pieces(ctx)))


def _takes_value(name: str) -> bool:
    return name not in OPTIONS or OPTIONS[name].metavar is not None


def _free_form_tag(key: str, value: str | None) -> str:
    """Returns KEY=VALUE for an unknown option, unless it looks like a misspelt option."""
    name = key.replace("-", "_").lower()
    if meant := _SYNONYMS.get(name) or closest(name, _OWN_OPTIONS):
        raise UsageError(
            f"There is no option --{key}. Did you mean --{meant}? For a tag, write --tag KEY=VALUE."
        )
    if value is None or value.startswith("--"):
        raise UsageError(f"There is no option --{key}. As a tag it needs a value: --{key}=VALUE.")
    return f"{key}={value}"


def _commands_with_option(key: str) -> list[str]:
    """Returns the commands that have the option --KEY. This imports every command's module."""
    option = "--" + key.replace("-", "_")
    return [
        name
        for name in COMMANDS
        if any(option in parameter.opts for parameter in load_command(name).params)
    ]


@click.command(cls=RecordCommand)
@click.argument(
    "words", nargs=-1, metavar="[HOST [USERNAME [PASSWORD [DATABASE [PORT [SERIES]]]]]]"
)
@settings_options(*_SETTINGS)
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="An extra tag, like --KEY=VALUE.")
def command(words: tuple[str, ...], tag: tuple[str, ...], **options: Any) -> None:
    """Record every GPU: into InfluxDB if a host or database is set, else into the local history.

    \b
    Other commands, each with its own --help:
      gpumon top      what is happening now, here or on every host in the database
      gpumon health   is this machine fit for work?
      gpumon run      watch one job, then say what it used and what held it back
      gpumon jobs     the jobs of a period; gpumon job ID gives a job's verdict
      gpumon serve    the same answers as web pages, for everyone
      gpumon report   who used what over a period
      gpumon export   the raw points of a period, as CSV
      gpumon doctor   check the driver, each GPU, the settings and the server

    Each option is also read from GPUMON_<NAME>, in the environment or in .env.
    A duration looks like 0.5, 30s, 90m, 12h, 7d or 4w.
    """
    context = click.get_current_context()
    if not context.obj:  # the user did not type the word "record"
        refuse_misspelt_command(words)
    if len(words) > len(POSITIONAL):
        raise UsageError(f"Too many arguments. The order is {' '.join(POSITIONAL).upper()}.")
    for name, word in zip(POSITIONAL, words, strict=False):
        if options[name] not in (None, word):
            raise UsageError(f"The {name} is given both as an argument and as --{name}. Drop one.")
        options[name] = word
    settings = settings_from(options, list(tag))
    for key in context.meta.get(_FREE_FORM_KEYS, []):
        if commands := ", ".join(_commands_with_option(key)):
            log.warning("--%s is an option of gpumon %s. Here it is a tag.", key, commands)

    from gpumon.daemon.main import run_daemon

    if sys.stdout.isatty() and not settings.quiet:
        from gpumon.views.terminal.live import is_in_background, live_screen

        run_daemon(settings, None if is_in_background() else live_screen)
    else:
        run_daemon(settings)
