"""What the commands share: options made from the settings, and logging."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from gpumon.agent.log_output import log_to_stderr
from gpumon.config.parsing import tag_pairs
from gpumon.config.settings import OPTIONS, Settings, load_settings
from gpumon.model.errors import UsageError, log

# The options by which a command finds the stored points.
STORE_OPTIONS = (
    *("host", "username", "password", "token", "database", "port", "ca_cert"),
    *("series_name", "state_dir", "hostname", "debug"),
)
CONTEXT: dict[str, Any] = {
    "help_option_names": ["-h", "--help"],
    "token_normalize_func": lambda name: name.replace("-", "_"),  # --a-b is --a_b
    "max_content_width": 100,
}

Function = TypeVar("Function", bound=Callable[..., Any])


def settings_options(*names: str) -> Callable[[Function], Function]:
    """Adds these settings as options, and --env_file. `settings_from` takes what they give."""

    def decorate(function: Function) -> Function:
        function = click.option("--env_file", metavar="FILE", help="Default: .env here.")(function)
        for name in reversed(names):
            _, metavar, text = OPTIONS[name]
            option = click.option(
                f"--{name}", metavar=metavar, is_flag=metavar is None, default=None, help=text
            )
            function = option(function)
        return function

    return decorate


def settings_from(options: Mapping[str, Any], tags: list[str] | None = None) -> Settings:
    """Also starts logging to stderr."""
    log_to_stderr("gpumon: %(message)s")
    try:
        pairs = tag_pairs(tags or [])
    except ValueError as error:
        raise UsageError(f"--tag: {error}.") from None
    given = {name: value for name, value in options.items() if name in OPTIONS}
    settings = load_settings(given, pairs, options.get("env_file"))
    quiet_level = logging.WARNING if settings.quiet else logging.INFO
    log.setLevel(logging.DEBUG if settings.debug else quiet_level)
    return settings
