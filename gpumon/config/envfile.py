"""Finds gpumon's settings in the environment and in a .env file."""

import io
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from gpumon.config.parsing import closest
from gpumon.model.errors import UsageError, log

MAX_BYTES = 1_000_000
_COMPOSE_KEYS = {
    "INFLUXDB_DB": "database",
    "INFLUXDB_USER": "username",
    "INFLUXDB_USER_PASSWORD": "password",
}
_GPU_MONITOR_KEYS = {"IP_OR_URL": "host"} | {
    name.upper(): name
    for name in (
        *("username", "password", "database", "port"),
        *("series_name", "polling_interval", "retention_duration"),
    )
}
_OUR_KEYS = ("GPUMON_", *_COMPOSE_KEYS, "IP_OR_URL")

Found = dict[str, tuple[str, str]]  # setting -> its text, and the variable that held it


def from_variables(
    variables: Mapping[str, str | None], names: Collection[str], aliases: Mapping[str, str] = {}
) -> Found:
    """Picks out the settings. Later spellings win, so GPUMON_* beats the other tools' keys."""
    keys = {**_COMPOSE_KEYS, **aliases} | {f"GPUMON_{name.upper()}": name for name in names}
    values = {key.upper(): value for key, value in variables.items() if value}
    for key in values.keys() - keys.keys():
        if key.startswith("GPUMON_") and (meant := closest(key[7:], names, cutoff=0.85)):
            log.warning(
                "%s is not a setting and is ignored. Did you mean GPUMON_%s?", key, meant.upper()
            )
    return {name: (values[key], key) for key, name in keys.items() if key in values}


def from_file(path: Path, names: Collection[str]) -> Found:
    variables = _parse(path)
    is_gpu_monitors = any(key.upper() == "IP_OR_URL" for key in variables)
    found = from_variables(variables, names, _GPU_MONITOR_KEYS if is_gpu_monitors else {})
    return {name: (text, f"{key} in {path}") for name, (text, key) in found.items()}


def quoting_hint(origin: str) -> str | None:
    """For a setting whose line in a file has characters that may not be read as they stand."""
    key, is_in_file, name = origin.partition(" in ")
    if not is_in_file or not os.path.isfile(name):
        return None
    line = rf"^\s*(export )?{key}\s*=\s*(.*\\|[^'\s].*\$|\$)"
    if not re.search(line, _read(Path(name)), re.IGNORECASE | re.MULTILINE):
        return None
    return (
        f"{origin} has a $ or a backslash: put the value in single quotes, and write each"
        " backslash twice."
    )


def _parse(path: Path) -> dict[str, str | None]:
    """Other programs' lines may be anything; a broken one of ours would send points astray."""
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    bindings = list(parse_stream(io.StringIO(_read(path))))
    is_gpu_monitors = any(str(binding.key).upper() == "IP_OR_URL" for binding in bindings)
    keys = "|".join([*_OUR_KEYS, *(rf"{key}\b" for key in _GPU_MONITOR_KEYS if is_gpu_monitors)])
    our_line = re.compile(rf"^[ \t]*(\w+ )?({keys})", re.IGNORECASE | re.MULTILINE)
    sound, literal = [], {}
    for key, value, (text, first_line), is_broken in bindings:
        if not is_broken and (value is not None or not key):
            sound.append(text)
            if key:  # as in Compose and the shell, ${...} in single quotes is plain text
                literal[key] = value if text.partition("=")[2].lstrip()[:1] == "'" else None
        elif our_line.search(text):  # an open quote swallows the lines after it
            line = first_line + text[: len(text) - len(text.lstrip())].count("\n")
            raise UsageError(f"{path}, line {line}: write it as KEY=VALUE, and close any quote.")
    expanded = dotenv_values(stream=io.StringIO("".join(sound)))
    return {key: literal.get(key) or value for key, value in expanded.items()}


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. Name another file with --env_file."
        ) from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    if len(text) > MAX_BYTES:
        raise UsageError(f"{path} is over 1 MB. Name a settings file with --env_file.")
    return text
