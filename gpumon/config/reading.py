"""Collects the text of each setting from the arguments, the environment and the settings files."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from gpumon.config import envfile, shared
from gpumon.config.origins import Origin, OriginKind, RawSetting, RawSettings

_FOLDER_FILE = Path(".env")


def read_raw_settings(
    names: Collection[str],
    arguments: Mapping[str, object],
    env_file: str | Path | None,
    argument_name: Callable[[str], str],
) -> RawSettings:
    """Returns each of the named settings from the place of the highest rank that has it."""
    option = argument_name("env_file")
    chosen: RawSettings = {}
    found: RawSettings = {}
    if named := env_file or os.environ.get("GPUMON_ENV_FILE"):
        path, named_by = Path(named), option if env_file else "GPUMON_ENV_FILE"
        chosen = envfile.from_file(path, names, shared.kind_of_file(path), named_by)
    elif os.path.isfile(_FOLDER_FILE):
        found = envfile.from_file(_FOLDER_FILE, names, OriginKind.USER_FILE, option)
    chosen |= envfile.from_environment([*names, "env_file"])
    chosen |= {
        name: RawSetting(str(value), Origin(OriginKind.ARGUMENT, argument_name(name)))
        for name, value in arguments.items()
        if value is not None
    }
    return shared.with_machine_settings(chosen, found, names)
