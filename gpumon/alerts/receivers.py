"""Hands a message to Apprise. A receiver's URL is a secret, and goes nowhere else."""

import hashlib
import logging
import re
from collections.abc import Sequence
from typing import Any

from gpumon.alerts.messages import Message
from gpumon.model.errors import Failure, UsageError

USER = "{user}"
_USER_NAME = re.compile(r"(?!hidden$|unknown$)[A-Za-z_][\w.-]*", re.ASCII)
_MENTION = re.compile(r"@(?=(all|channel|everyone|here)\b)", re.IGNORECASE)


class Receiver:
    def __init__(self, url: str, number: int) -> None:
        self._url = url
        self.key = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
        self.is_personal = USER in url
        if not (services := self._services("user")):
            raise UsageError(
                f"--notify: Apprise cannot use URL number {number}. Check it against the forms in"
                " Apprise's documentation; docs/notifications.md has examples."
            )
        self.name = f"Receiver {number} ({services[0].service_name})"

    def takes(self, message: Message) -> bool:
        return not self.is_personal or bool(_USER_NAME.fullmatch(message.user or ""))

    def send(self, message: Message) -> None:
        """It may block for some seconds."""
        services = self._services(message.user or "")
        title, body = _plain(f"gpumon: {message.title}"), _plain(message.body)
        if not services.notify(body, title, message.level, body_format="text"):
            raise Failure(
                f"{self.name} did not take a message. Check that it is up; the command"
                " apprise -vv -b test URL shows its answer."
            )

    def _services(self, user: str) -> Any:
        try:
            from apprise import Apprise
        except ImportError:
            raise UsageError(
                """--notify needs Apprise. In gpumon's folder, run pip install ".[notify]"."""
            ) from None
        logging.getLogger("apprise").disabled = True  # it quotes URLs
        return Apprise(self._url.replace(USER, user))


def open_receivers(urls: Sequence[str]) -> list[Receiver]:
    return [Receiver(url, number) for number, url in enumerate(urls, 1)]


def _plain(text: str) -> str:
    """Chat services would take a process's name for a link, or for a call to everyone."""
    text = text.replace("<", "\N{FULLWIDTH LESS-THAN SIGN}")
    text = text.replace(">", "\N{FULLWIDTH GREATER-THAN SIGN}")
    return _MENTION.sub("@ ", text)
