"""The command `gpumon record`, which also runs when no command is named."""

import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from gpumon.cli import COMMANDS, load_command
from gpumon.cli.help import Command
from gpumon.cli.options import settings_from, settings_options
from gpumon.cli.server_word import refuse_unknown_command, refuse_user_without_password
from gpumon.config.parsing import closest
from gpumon.config.server_receivers import without_server_receivers
from gpumon.config.settings import EXTRA_OPTIONS, OPTIONS
from gpumon.config.tags import names_secret
from gpumon.model.errors import UsageError, log

POSITIONAL = ("host", "username", "password", "database", "port", "series_name")
# Releases took these as tags of `record`. As settings, they come from the environment or a file.
_TAGS_HERE = ("price", "gpu_hour_price", "co2_grams_per_kwh", "pue", "profile")
_SETTINGS = [name for name in OPTIONS if name not in (*_TAGS_HERE, "debug")]
_OWN_OPTIONS = (*_SETTINGS, "tag", "debug", "env_file", "help", "version")
# Users have had tags that look like a later option, such as --project, and those stay tags.
_LATER_OPTIONS = ("scrape", "prices", "currency", "projects", "budgets", "weekly_digest")
_GUARDED_OPTIONS = [name for name in _OWN_OPTIONS if name not in _LATER_OPTIONS]
# Words that users type for an option, and never mean as a tag. `closest` would not find them.
_SYNONYMS = {
    "db": "database",
    "interval": "polling_interval",
    "ip_or_url": "host",
    "json": "csv",
    "retention": "retention_duration",
    "series": "series_name",
    "url": "host",
    "verbose": "debug",
}
_FREE_FORM_KEYS = "gpumon.free_form_keys"  # in click's Context.meta


class _Option(NamedTuple):
    """An option as the user typed it. `next_word` is its value in the form --KEY VALUE."""

    word: str
    next_word: str | None = None

    @property
    def key(self) -> str:
        return self.word[2:].partition("=")[0]

    @property
    def shown_key(self) -> str:
        """The key for a message. In a slip such as --KEY:VALUE, the rest may be a password."""
        return re.split(r"[^\w.-]", self.key)[0]

    @property
    def is_free_form(self) -> bool:
        return self.word.startswith("--") and self.key.replace("-", "_") not in _OWN_OPTIONS


class RecordCommand(Command):
    """A command that takes each unknown --KEY VALUE or --KEY=VALUE as a tag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # the shell asks for the completion of an unfinished line
            ctx.ignore_unknown_options = True
            return super().parse_args(ctx, args)
        parts = list(_split(args))
        words = [part for part in parts if isinstance(part, str)]
        options = [part for part in parts if isinstance(part, _Option)]
        free_form = [option for option in options if option.is_free_form]
        for option in free_form:
            _refuse_secret(option)
        if words and not ctx.obj:  # the user did not type the word "record"
            after_first = args[args.index(words[0]) + 1 :]
            refuse_unknown_command(words, bool(after_first) and after_first[0].startswith("-"))
        ctx.meta[_FREE_FORM_KEYS] = [option.key for option in free_form]
        known = [word for option in options for word in _for_click(option)]
        return super().parse_args(ctx, [*known, "--", *words])

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage("gpumon [record]", " ".join(self.collect_usage_pieces(ctx)))


def _split(args: list[str]) -> Iterator[str | _Option]:
    """Yields each option with its value, and each word that belongs to no option."""
    rest = list(args)
    while rest:
        word = rest.pop(0)
        if word == "--":
            yield from rest
            return
        if word == "-" or not word.startswith("-"):
            yield word
        else:
            yield _Option(word, rest.pop(0) if rest and _takes(_Option(word), rest[0]) else None)


def _takes(option: _Option, next_word: str) -> bool:
    """Returns whether the next word is the option's value."""
    if "=" in option.word or option.word in ("-h", "--help", "--version"):
        return False
    if option.is_free_form or not option.word.startswith("--"):
        return not next_word.startswith("--")
    name = option.key.replace("-", "_")
    return name not in OPTIONS or OPTIONS[name].metavar is not None


def _for_click(option: _Option) -> list[str]:
    if option.is_free_form:
        return [f"--tag={_free_form_tag(option)}"]
    if not option.word.startswith("--") and option.word != "-h":
        # The message does not repeat the word, because it may be a password.
        raise UsageError(
            "Options start with two dashes. Put -- before an argument that starts with one."
        )
    if option.next_word is None and _takes(option, ""):
        raise click.UsageError(f"Option '{option.word}' requires an argument.")
    return [word for word in option if word is not None]


def _refuse_secret(option: _Option) -> None:
    if names_secret(option.shown_key) or names_secret(option.key):
        raise UsageError(
            f"There is no option --{option.shown_key}, and as a tag it would put a secret on every"
            " point. For the server's login, set GPUMON_PASSWORD or GPUMON_TOKEN. If it is no"
            " secret, write --tag KEY=VALUE."
        )


def _free_form_tag(option: _Option) -> str:
    """Returns KEY=VALUE for an unknown option, unless it looks like a misspelt option."""
    name, shown = option.key.replace("-", "_").lower(), option.shown_key
    if meant := _SYNONYMS.get(name) or closest(name, _GUARDED_OPTIONS):
        raise UsageError(
            f"There is no option --{shown}. Did you mean --{meant}? For a tag, write"
            " --tag KEY=VALUE."
        )
    value = option.word.partition("=")[2] if "=" in option.word else option.next_word
    if value is None or value.startswith("--"):
        raise UsageError(
            f"There is no option --{shown}. As a tag it needs a value: --{shown}=VALUE."
        )
    return f"{option.key}={value}"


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
      gpumon setup    install the service; --server and --join make a lab of several machines

    Each option is also read from GPUMON_<NAME>, in the environment or in .env.
    A duration looks like 0.5, 30s, 90m, 12h, 7d or 4w.
    """
    context = click.get_current_context()
    if len(words) > len(POSITIONAL):
        raise UsageError(f"Too many arguments. The order is {' '.join(POSITIONAL).upper()}.")
    for name, word in zip(POSITIONAL, words, strict=False):
        if options[name] not in (None, word):
            raise UsageError(f"The {name} is given both as an argument and as --{name}. Drop one.")
        options[name] = word
    settings = settings_from(
        options, list(tag), positional=POSITIONAL[: len(words)], can_do_without=EXTRA_OPTIONS
    )
    if not context.obj:
        refuse_user_without_password(words, settings)
    settings = without_server_receivers(settings)
    for mistake in settings.mistakes.values():
        log.warning("%s Recording goes on without that setting.", mistake)
    for key in context.meta.get(_FREE_FORM_KEYS, []):
        if commands := ", ".join(_commands_with_option(key)):
            log.warning("--%s is an option of gpumon %s. Here it is a tag.", key, commands)

    from gpumon.daemon.main import run_daemon

    if sys.stdout.isatty() and not settings.quiet:
        from gpumon.views.terminal.live import is_in_background, live_screen

        run_daemon(settings, None if is_in_background() else live_screen)
    else:
        run_daemon(settings)
