"""The options that several commands share, and the functions that read them."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpumon.config.demo_settings import without_real_lab
from gpumon.config.logging import log_to_stderr
from gpumon.config.parsing import tag_pairs
from gpumon.config.periods import parse_period
from gpumon.config.settings import OPTIONS, Settings, load_settings
from gpumon.model.errors import UsageError, log
from gpumon.model.periods import Period

if TYPE_CHECKING:
    from gpumon.queries.selection import Selection

Function = TypeVar("Function", bound=Callable[..., Any])


def completes(*words: str) -> Callable[..., Any]:
    """Returns a `shell_complete` function that offers these words. Other values stay valid."""
    return lambda _context, _option, typed: [word for word in words if word.startswith(typed)]


FILES = click.Path().shell_complete
_PATH_COMPLETERS = {"FILE": FILES, "FOLDER": click.Path(file_okay=False).shell_complete}


def settings_options(*names: str) -> Callable[[Function], Function]:
    """Adds an option for each named setting, and --debug and --env_file. See `settings_from`."""

    def decorate(function: Function) -> Function:
        function = click.option(
            "--env_file", metavar="FILE", shell_complete=FILES, help="Default: .env here."
        )(function)
        for name in reversed([*names, "debug"]):
            _, metavar, text = OPTIONS[name]
            keywords: dict[str, Any] = {"is_flag": metavar is None, "default": None}
            if name == "notify":
                keywords = {
                    "multiple": True,
                    "callback": lambda _, __, urls: " ".join(urls) or None,
                }
            if metavar in _PATH_COMPLETERS:
                keywords["shell_complete"] = _PATH_COMPLETERS[metavar]
            function = click.option(f"--{name}", metavar=metavar, help=text, **keywords)(function)
        return function

    return decorate


def settings_from(
    options: Mapping[str, Any],
    tags: list[str] | None = None,
    positional: Collection[str] = (),
    can_do_without: Collection[str] = (),
) -> Settings:
    """Loads the settings with these options as arguments, and starts logging to stderr.

    `positional` has the settings that the user gave as plain words, with no option's name.
    A mistake in the setting of one of these options is refused, unless it is in `can_do_without`.
    """

    def argument_name(name: str) -> str:
        return f"the argument {name.upper()}" if name in positional else f"--{name}"

    log_to_stderr("gpumon: %(message)s")
    try:
        pairs = tag_pairs(tags or [])
    except ValueError as error:
        raise UsageError(f"--tag: {error}.") from None
    given = {name: value for name, value in options.items() if name in OPTIONS}
    settings = load_settings(given, pairs, options.get("env_file"), argument_name)
    quiet_level = logging.WARNING if settings.quiet else logging.INFO
    log.setLevel(logging.DEBUG if settings.debug else quiet_level)
    if "demo" in options:
        settings = without_real_lab(settings)
    settings.refuse_mistakes(*(name for name in given if name not in can_do_without))
    for key, value in settings.tags if tags is not None else ():
        if "://" in value:
            log.warning("The tag %s holds a URL, which all who read the points will see.", key)
    return settings


def query_settings_from(options: Mapping[str, Any]) -> Settings:
    """Works like `settings_from`. The demo's lab brings its own prices, projects and budgets."""
    from gpumon.commands.store import reads_lab

    if not reads_lab(settings := settings_from(options)):
        return settings
    from gpumon.demo.files import with_lab_files

    return click.get_current_context().with_resource(with_lab_files(settings, options.keys()))


def period_options(function: Function) -> Function:
    """Adds the options of the period and the filters. See `period_from` and `selection_from`."""
    options = [
        click.option(
            "--period",
            metavar="TEXT",
            shell_complete=completes("today", "yesterday"),
            help="A whole day, week, month or year: yesterday, 'last month', 2026-W45, 2026-11.",
        ),
        click.option(
            "--since",
            metavar="WHEN",
            shell_complete=completes("today", "yesterday", "monday"),
            help="In place of --period. Like 7d, 14:00, 'monday 9am' or 'Dec 28'. Default: 24h.",
        ),
        click.option(
            "--until",
            metavar="WHEN",
            help="As --since. A day or month means its start. Default: now.",
        ),
        click.option("--user", "users", multiple=True, metavar="NAME", help="Only this user."),
        click.option("--job", metavar="ID", help="Only this job, pod or container."),
        click.option("--gpus", "only_gpus", metavar="LIST", help="Only these indices or UUIDs."),
        click.option("--hostname", "only_host", metavar="NAME", help="Only this host."),
        click.option("--where", multiple=True, metavar="TAG=VALUE", help="Only with this tag."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def period_from(options: Mapping[str, Any]) -> Period:
    return parse_period(options["since"], options["until"], time.time_ns(), options["period"])


def selection_from(options: Mapping[str, Any]) -> "Selection":
    from gpumon.queries.selection import parse_selection

    names = ("users", "job", "only_gpus", "only_host", "where")
    return parse_selection(*(options[name] for name in names))
