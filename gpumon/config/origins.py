"""Where the value of a setting came from."""

from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple


class OriginKind(Enum):
    ARGUMENT = auto()  # on the command line, or in a call of the library
    ENVIRONMENT = auto()
    USER_FILE = auto()  # .env, or the file that --env_file names
    MACHINE_FILE = auto()  # /etc/gpumon.env, which all users of the machine share


class Origin(NamedTuple):
    kind: OriginKind
    key: str  # the option, parameter or variable: --host, ip_or_url or GPUMON_HOST
    path: Path | None = None

    def __str__(self) -> str:
        return f"{self.key} in {self.path}" if self.path else self.key


class RawSetting(NamedTuple):
    """A setting that the user gave, before it is parsed."""

    text: str
    origin: Origin


RawSettings = dict[str, RawSetting]  # by the name of the setting
