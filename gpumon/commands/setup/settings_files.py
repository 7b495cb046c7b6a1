"""The two settings files. Setup changes single lines in them, and keeps all others."""

import io
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dotenv.parser import parse_stream

from gpumon.commands.setup.steps import PRIVATE, PUBLIC, Step, write_file
from gpumon.config.settings import Settings, load_settings
from gpumon.config.shared import MACHINE_FILE, SERVICE_FILE, system_path
from gpumon.model.errors import UsageError

FOLDER = "/etc/gpumon"
SERVER_FOLDER = f"{FOLDER}/server"
FIRST_LINES = {
    MACHINE_FILE: "# Settings for the services and for everyone's commands.\n",
    SERVICE_FILE: "# Secret settings, which only the services get.\n",
}


@dataclass(frozen=True)
class SettingsFile:
    """The text of a file, as entries. An entry without a key is a comment or a broken line."""

    path: Path
    entries: tuple[tuple[str | None, str], ...]  # the key in capitals, and the entry's text

    @classmethod
    def read(cls, name: str) -> "SettingsFile":
        """Takes a missing file for a new one. A user's dry run does so with a private file too."""
        path = system_path(name)
        try:
            text = path.read_text("utf-8-sig")
        except (FileNotFoundError, PermissionError):
            text = FIRST_LINES.get(name, "")
        except (OSError, UnicodeDecodeError):
            raise UsageError(f"Cannot read {path} as UTF-8 text. Save it again.") from None
        if text and not text.endswith("\n"):
            text += "\n"
        bindings = parse_stream(io.StringIO(text))
        return cls(path, tuple((b.key and b.key.upper(), b.original.string) for b in bindings))

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.entries)

    @property
    def keys(self) -> set[str]:
        return {key for key, _ in self.entries if key}

    @property
    def is_private(self) -> bool:
        return self.path.exists() and not self.path.stat().st_mode & 0o004

    def get(self, key: str) -> str | None:
        texts = [text for each, text in self.entries if each == key]
        return next(parse_stream(io.StringIO(texts[-1]))).value if texts else None

    def only(self, is_wanted: Callable[[str | None], bool]) -> "SettingsFile":
        return replace(self, entries=tuple(each for each in self.entries if is_wanted(each[0])))

    def with_entries_of(self, other: "SettingsFile") -> "SettingsFile":
        """Adds the other file's entries, except those whose key this file has."""
        return replace(
            self, entries=self.entries + other.only(lambda k: k not in self.keys).entries
        )

    def with_values(self, values: Mapping[str, str]) -> "SettingsFile":
        """Sets the values. A line that has its value already stays where it is."""
        changed = {key: value for key, value in values.items() if self.get(key) != value}
        added = tuple((key, as_lines({key: value})) for key, value in changed.items())
        return replace(self, entries=self.only(lambda key: key not in changed).entries + added)


def as_lines(values: Mapping[str, str]) -> str:
    """Returns lines that systemd and gpumon read alike."""
    lines = []
    for key, value in values.items():
        if not value.isprintable() or re.search(r"['\\]", value):
            raise UsageError(f"{key} has a quote, a backslash or a control character. Rename it.")
        lines += [
            f"{key}={value}\n" if re.fullmatch(r"[\w./:@-]*", value) else f"{key}='{value}'\n"
        ]
    return "".join(lines)


def without_passwords(values: Mapping[str, str]) -> str:
    """Returns the lines for a dry run."""
    return "".join(f"{k}={'(hidden)' if 'PASSWORD' in k else v}\n" for k, v in values.items())


def install_steps() -> list[Step]:
    """Returns the steps that make the files which do not exist."""
    steps = []
    for name, mode in ((MACHINE_FILE, PUBLIC), (SERVICE_FILE, PRIVATE)):
        path = system_path(name)
        steps += [write_file(path, FIRST_LINES[name], mode)._replace(is_done=path.exists)]
    return steps


def users_settings() -> Settings:
    """Returns the settings of a user who has set nothing."""
    return load_settings(env_file=os.devnull)


def service_settings() -> Settings:
    """Returns the settings that the recorder gets from the two files."""
    path = system_path(SERVICE_FILE)
    settings = load_settings(env_file=path if os.access(path, os.R_OK) else os.devnull)
    return replace(settings, state_dir=settings.state_dir or settings.service_folder)


def forget_environment() -> None:
    """Drops the settings in this process's environment, which the services will not have."""
    for key in list(os.environ):
        if key.upper().startswith(("GPUMON_", "INFLUXDB_")) and key != "GPUMON_SYSTEM_ROOT":
            del os.environ[key]
