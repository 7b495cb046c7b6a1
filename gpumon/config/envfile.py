"""Finds gpumon's settings in the environment and in a .env file."""

import io
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from gpumon.config.origins import Origin, OriginKind, RawSetting, RawSettings
from gpumon.config.parsing import closest
from gpumon.model.errors import UsageError, log

MAX_BYTES = 1_000_000
PREFIX = "GPUMON_"
# The keys of other tools that gpumon also reads, each with the name of its setting.
_COMPOSE_KEYS = {
    "INFLUXDB_DB": "database",
    "INFLUXDB_USER": "username",
    "INFLUXDB_USER_PASSWORD": "password",
}
_GPU_MONITOR_HOST_KEY = "IP_OR_URL"  # a file with this key was written for gpu_monitor
_GPU_MONITOR_KEYS = {_GPU_MONITOR_HOST_KEY: "host"} | {
    name.upper(): name
    for name in (
        *("username", "password", "database", "port"),
        *("series_name", "polling_interval", "retention_duration"),
    )
}


def from_environment(names: Collection[str]) -> RawSettings:
    """Returns those of the named settings that the environment has."""
    return _pick_settings(os.environ, names, _COMPOSE_KEYS, OriginKind.ENVIRONMENT)


def from_file(
    path: Path,
    names: Collection[str],
    kind: OriginKind = OriginKind.USER_FILE,
    option: str = "--env_file",
) -> RawSettings:
    """Returns those of the named settings that the file has.

    If the file cannot be read, the error tells the user to name another file with `option`.
    """
    variables = _parse(_read(path, option), path)
    aliases = _COMPOSE_KEYS
    if _GPU_MONITOR_HOST_KEY in map(str.upper, variables):
        aliases = aliases | _GPU_MONITOR_KEYS
    return _pick_settings(variables, names, aliases, kind, path)


def is_own_key(key: str) -> bool:
    """Returns whether a variable is gpumon's own, and not one of Compose or gpu_monitor."""
    return key.startswith(PREFIX)


def quoting_hint(origin: Origin) -> str | None:
    """Returns advice if the setting's line in a file has a $ or a backslash that may be changed."""
    if not origin.path or not os.path.isfile(origin.path):
        return None
    line = rf"^\s*(export )?{origin.key}\s*=\s*(.*\\|[^'\s].*\$|\$)"
    if not re.search(line, _read(origin.path), re.IGNORECASE | re.MULTILINE):
        return None
    return (
        f"{origin} has a $ or a backslash: put the value in single quotes, and write each"
        " backslash twice."
    )


def _pick_settings(
    variables: Mapping[str, str | None],
    names: Collection[str],
    aliases: Mapping[str, str],
    kind: OriginKind,
    path: Path | None = None,
) -> RawSettings:
    # A later key overrides an earlier key for the same setting, so GPUMON_* comes last.
    name_by_key = {**aliases} | {PREFIX + name.upper(): name for name in names}
    values = {key.upper(): value for key, value in variables.items() if value}
    for key in values.keys() - name_by_key.keys():
        if is_own_key(key) and (meant := closest(key[len(PREFIX) :], names, cutoff=0.85)):
            log.warning(
                "%s is not a setting and is ignored. Did you mean %s?",
                *(str(Origin(kind, key, path)), PREFIX + meant.upper()),
            )
    return {
        name: RawSetting(values[key], Origin(kind, key, path))
        for key, name in name_by_key.items()
        if key in values
    }


def _parse(content: str, path: Path) -> dict[str, str | None]:
    """Returns the variables of a file.

    A broken line of another program is skipped. A broken line of gpumon's is an error, because
    points could go to the wrong place without it.
    """
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    bindings = list(parse_stream(io.StringIO(content)))
    own_keys = [PREFIX, *_COMPOSE_KEYS, _GPU_MONITOR_HOST_KEY]
    if any(str(binding.key).upper() == _GPU_MONITOR_HOST_KEY for binding in bindings):
        own_keys += [rf"{key}\b" for key in _GPU_MONITOR_KEYS]
    own_line = re.compile(rf"^[ \t]*(\w+ )?({'|'.join(own_keys)})", re.IGNORECASE | re.MULTILINE)
    valid_lines, single_quoted = [], {}
    for key, value, (text, first_line), is_broken in bindings:
        if not is_broken and (value is not None or not key):
            valid_lines.append(text)
            if key:  # as in Compose and the shell, ${...} in single quotes is plain text
                single_quoted[key] = value if text.partition("=")[2].lstrip()[:1] == "'" else None
        elif own_line.search(text):  # after an open quote, `text` also has the following lines
            line = first_line + text[: len(text) - len(text.lstrip())].count("\n")
            raise UsageError(f"{path}, line {line}: write it as KEY=VALUE, and close any quote.")
    expanded = dotenv_values(stream=io.StringIO("".join(valid_lines)))
    return {key: single_quoted.get(key) or value for key, value in expanded.items()}


def _read(path: Path, option: str = "--env_file") -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeDecodeError:
        text = None
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. Name another file with {option}."
        ) from None
    if text is None or "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is over 1 MB. Name a settings file with {option}.")
    return text
