"""Where the value of a setting came from."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, TypeVar

from gpumon.model.errors import UsageError

Given = TypeVar("Given")
Value = TypeVar("Value")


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

    def parse(self, parser: Callable[[Given], Value], given: Given) -> Value:
        """Returns what the parser makes of `given`, or raises UsageError with this origin."""
        try:
            return parser(given)
        except ValueError as error:
            raise UsageError(f"{self}: {error}.") from None


class RawSetting(NamedTuple):
    """A setting that the user gave, before it is parsed."""

    text: str
    origin: Origin


RawSettings = dict[str, RawSetting]  # by the name of the setting


def origin_sentence(origins: Mapping[str, Origin | None]) -> str:
    """Returns a sentence such as "The host comes from A, and the port from B.", for an error.

    The keys are the words for the settings. If no setting has an origin, the result is empty.
    """
    given = [(subject, origin) for subject, origin in origins.items() if origin]
    if not given:
        return ""
    first = "The {} comes from {}".format(*given[0])
    others = "".join(f", and the {subject} from {origin}" for subject, origin in given[1:])
    return f"{first}{others}."
