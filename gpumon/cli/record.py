"""gpumon record."""

import sys
from typing import Any

import click

from gpumon.cli import COMMANDS, refuse_misspelt_command
from gpumon.cli.help import Command
from gpumon.cli.options import settings_from, settings_options
from gpumon.config.parsing import closest
from gpumon.config.settings import OPTIONS, PRICE_OPTIONS
from gpumon.model.errors import UsageError, log

POSITIONAL = ("host", "username", "password", "database", "port", "series_name")
_SETTINGS = [name for name in OPTIONS if name not in (*PRICE_OPTIONS, "debug")]
_OWN_OPTIONS = (*_SETTINGS, "tag", "debug", "env_file", "help", "version")
# Not near misses by their spelling, but no one means them as tags.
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

OPTIONS_OF_OTHERS = {
    option: command
    for command, options in {
        "health": "clear exit_codes system_daemon",
        "doctor": "send_test",
        "export": "measurement",
        "jobs": "sort",
        "run": "name",
        "top": "once free local",
        "report": f"since until by rows job where html columns {' '.join(PRICE_OPTIONS)}",
    }.items()
    for option in options.split()
}


class RecordCommand(Command):
    """Takes each unknown --KEY VALUE or --KEY=VALUE as a tag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # the shell completes a line that is not yet whole
            ctx.ignore_unknown_options = True
            return super().parse_args(ctx, args)
        words, known = iter(args), []
        for word in words:
            if word == "--":
                known += [word, *words]
            elif word.startswith("--"):
                key, equals, value = word[2:].partition("=")
                if (name := key.replace("-", "_")) not in _OWN_OPTIONS:
                    known.append(f"--tag={_tag(key, value if equals else next(words, None))}")
                    ctx.meta.setdefault("free_form_tags", []).append(key)
                elif not equals and name != "help" and _takes_value(name):
                    known += [word, *(value for value in [next(words, None)] if value is not None)]
                else:
                    known.append(word)
            elif word.startswith("-") and word not in ("-", "-h"):
                # Not repeated in the message: it may be a password.
                raise UsageError(
                    "Options start with two dashes. Put -- before an argument that starts with one."
                )
            else:
                known.append(word)
        return super().parse_args(ctx, known)


def _takes_value(name: str) -> bool:
    return name not in OPTIONS or OPTIONS[name].metavar is not None


def _tag(key: str, value: str | None) -> str:
    name = key.replace("-", "_").lower()
    if meant := _SYNONYMS.get(name) or closest(name, _OWN_OPTIONS):
        raise UsageError(
            f"There is no option --{key}. Did you mean --{meant}? For a tag, write --tag KEY=VALUE."
        )
    if value is None or value.startswith("--"):
        raise UsageError(f"There is no option --{key}. As a tag it needs a value: --{key}=VALUE.")
    return f"{key}={value}"


@click.command(cls=RecordCommand)
@click.argument(
    "words", nargs=-1, metavar="[HOST [USERNAME [PASSWORD [DATABASE [PORT [SERIES]]]]]]"
)
@settings_options(*_SETTINGS)
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="An extra tag. So is --KEY=VALUE.")
def command(words: tuple[str, ...], tag: tuple[str, ...], **options: Any) -> None:
    """Record every GPU: into InfluxDB if a host or database is set, else into the local history.

    \b
    Other commands, each with its own --help:
      gpumon top      what is happening now, here or on every host in the database
      gpumon health   is this machine fit for work?
      gpumon run      watch one job, then say what it used and what held it back
      gpumon jobs     the jobs of a period; gpumon job ID gives one's verdict
      gpumon serve    the same answers as web pages, for everyone
      gpumon report   who used what over a period
      gpumon export   the raw points of a period, as CSV
      gpumon doctor   check the driver, each GPU, the settings and the server

    Each option is also read from GPUMON_<NAME>, in the environment or in .env.
    A duration looks like 0.5, 30s, 90m, 12h, 7d or 4w.
    """
    is_named = click.get_current_context().obj  # whether the word "record" was typed
    if not is_named:
        refuse_misspelt_command(words)
    if len(words) > len(POSITIONAL):
        raise UsageError(f"Too many arguments. The order is {' '.join(POSITIONAL).upper()}.")
    for name, word in zip(POSITIONAL, words, strict=False):
        if options[name] not in (None, word):
            raise UsageError(f"The {name} is given both as an argument and as --{name}. Drop one.")
        options[name] = word
    settings = settings_from(options, list(tag))
    for key in click.get_current_context().meta.get("free_form_tags", []):
        if owner := OPTIONS_OF_OTHERS.get(key.replace("-", "_")):
            log.warning("--%s is an option of gpumon %s. Here it is stored as a tag.", key, owner)
    # Not refused: before the later commands existed, this was a server's name.
    if len(words) == 1 and not is_named and (meant := closest(words[0], COMMANDS, cutoff=0.85)):
        log.warning("Recording to a server named %s. Did you mean gpumon %s?", words[0], meant)

    from gpumon.daemon.main import run_daemon

    if sys.stdout.isatty() and not settings.quiet:
        from gpumon.views.terminal.live import is_in_background, live_screen

        run_daemon(settings, None if is_in_background() else live_screen)
    else:
        run_daemon(settings)
