"""Decides whether the first word of `gpumon WORD ...` is a server or a mistaken command."""

import ipaddress
import shlex
from collections.abc import Sequence

from gpumon.cli import COMMANDS
from gpumon.config import parsing
from gpumon.config.settings import Settings
from gpumon.model.errors import UsageError
from gpumon.model.points import printable

_GPU_MONITOR_WORDS = 4  # gpu_monitor needed a host, a user name, a password and a database


def refuse_unknown_command(words: Sequence[str], has_option_after_first: bool) -> None:
    """Raises UsageError if the first of these arguments is more likely a command than a server."""
    if not words or _looks_like_address(first := words[0]):
        return
    if first in COMMANDS:
        raise UsageError(f"The command comes before the options: gpumon {first} --...")
    # The words of `gpumon rnu -- python train.py 3` are as many as those of a whole login.
    has_whole_login = len(words) >= _GPU_MONITOR_WORDS and not has_option_after_first
    if len(words) == 1 or (_is_misspelt_command(first) and not has_whole_login):
        raise _no_such_command(first)


def refuse_user_without_password(words: Sequence[str], settings: Settings) -> None:
    """Raises UsageError for two words such as `show jobs`, unless a password completes a login."""
    has_password = settings.is_for_gpumon("password") or settings.is_for_gpumon("token")
    if len(words) == 2 and not has_password and not _looks_like_address(words[0]):
        raise _no_such_command(words[0])


def _looks_like_address(word: str) -> bool:
    try:
        url = parsing.address(word)
    except ValueError:
        return ":" in word or "@" in word  # it may have a password, so no message may repeat it
    name = parsing.host_name(url).strip("[].")
    if url.scheme or url.port or "@" in url.netloc or name == "localhost":
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return "." in name and not name.replace(".", "").isdecimal()
    return True


def _is_misspelt_command(word: str) -> bool:
    meant = _meant(word)
    # A longer word, such as "myserver", is like "serve" but is no typing error.
    return meant is not None and len(word) <= len(meant) + 1


def _meant(word: str) -> str | None:
    """Returns what the user probably wanted to type in place of `word`."""
    if word in ("help", "version"):
        return f"--{word}"
    return parsing.closest(word, COMMANDS, cutoff=0.75) if word.isalpha() else None


def _no_such_command(word: str) -> UsageError:
    meant = _meant(word)
    hint = f"Did you mean gpumon {meant}?" if meant else "gpumon --help lists the commands."
    return UsageError(
        f"There is no command {word!r}. {hint} For a server of that name, write"
        f" gpumon record {shlex.quote(printable(word))}."
    )
