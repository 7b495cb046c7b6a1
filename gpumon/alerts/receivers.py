"""Sends a message through Apprise. A receiver's URL is a secret, which only Apprise gets."""

import hashlib
import logging
import re
from collections.abc import Sequence
from typing import Any

from gpumon.alerts.messages import Message
from gpumon.model.errors import Failure, UsageError

USER_PLACEHOLDER = "{user}"
# Only a real user's plain name may go into a URL.
_USER_NAME = re.compile(r"(?!hidden$|unknown$)[A-Za-z_][\w.-]*", re.ASCII)
_MENTION = re.compile(r"@(?=(all|channel|everyone|here)\b)", re.IGNORECASE)


class Receiver:
    """One URL of --notify. The state file identifies it by `key`, and the log by `name`."""

    def __init__(self, url: str, number: int) -> None:
        self._url = url
        self.key = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
        self.is_per_user = USER_PLACEHOLDER in url
        if not (services := self._services("user")):
            raise UsageError(
                f"--notify: Apprise cannot use URL number {number}. Check it against the forms in"
                " Apprise's documentation; docs/notifications.md has examples."
            )
        self.name = f"Receiver {number} ({services[0].service_name})"

    def wants(self, message: Message) -> bool:
        """Returns whether the message is for this receiver. A per-user URL needs a user."""
        return not self.is_per_user or bool(_USER_NAME.fullmatch(message.user or ""))

    def send(self, message: Message) -> None:
        """Sends the message, or raises Failure. This may block for some seconds."""
        services = self._services(message.user or "")
        title, body = _escape(f"gpumon: {message.title}"), _escape(message.body)
        if not services.notify(body, title, message.level, body_format="text"):
            raise Failure(
                f"{self.name} did not accept a message. Check that it is up. The command"
                " apprise -vv -b test URL shows its answer."
            )

    def _services(self, user: str) -> Any:
        try:
            from apprise import Apprise
        except ImportError:
            raise UsageError(
                """--notify needs Apprise. In gpumon's folder, run pip install ".[notify]"."""
            ) from None
        logging.getLogger("apprise").disabled = True  # its log lines contain the URLs
        return Apprise(self._url.replace(USER_PLACEHOLDER, user))


def open_receivers(urls: Sequence[str]) -> list[Receiver]:
    return [Receiver(url, number) for number, url in enumerate(urls, 1)]


def _escape(text: str) -> str:
    """Keeps chat services from reading a process's name as a link or a mention of everyone."""
    text = text.replace("<", "\N{FULLWIDTH LESS-THAN SIGN}")
    text = text.replace(">", "\N{FULLWIDTH GREATER-THAN SIGN}")
    return _MENTION.sub("@ ", text)
