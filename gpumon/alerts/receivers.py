"""Sends a message through Apprise. A receiver's URL is a secret, which only Apprise gets."""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence, Set
from typing import Any

from gpumon.alerts.messages import Message
from gpumon.model.errors import Failure, UsageError

USER_PLACEHOLDER = "{user}"
ANSWER_SECONDS = 30.0  # Apprise's own 4 s would give a slow receiver a copy on each try
_TITLE_MARGIN = 16  # room for what Apprise puts between the title and the text
# Only a real user's plain name may go into a URL.
_USER_NAME = re.compile(r"(?!hidden$|unknown$)[A-Za-z_][\w.-]*", re.ASCII)
_MENTION = re.compile(r"@(?=(all|channel|everyone|here)\b)", re.IGNORECASE)


class Receiver:
    """One URL of --notify. The state file identifies it by `key`, and the log by `name`.

    A receiver has one or more targets, such as e-mail addresses or channels.
    """

    def __init__(self, url: str, number: int) -> None:
        self._url = url
        self.key = _digest(url)
        self.is_per_user = USER_PLACEHOLDER in url
        if (service := self._open_service("user")) is None:
            raise UsageError(
                f"--notify: Apprise cannot use URL number {number}. Check it against the forms in"
                " Apprise's documentation; docs/notifications.md has examples."
            )
        self.name = f"Receiver {number} ({service.service_name})"
        self._max_length: int = service.body_maxlen

    def wants(self, message: Message) -> bool:
        """Returns whether the message is for this receiver. A per-user URL needs a user."""
        return not self.is_per_user or bool(_USER_NAME.fullmatch(message.user or ""))

    def fits(self, message: Message) -> bool:
        """Returns whether the service takes the message in one piece."""
        return sum(map(len, _title_and_body(message))) + _TITLE_MARGIN <= self._max_length

    def send(self, message: Message, receipts: Set[str], on_receipt: Callable[[str], None]) -> None:
        """Sends the message, and raises Failure if any target did not accept it.

        A receipt says that one target has accepted the message. The targets in `receipts` are left
        out, and `on_receipt` gets each new receipt at once. Each target may block for
        ANSWER_SECONDS.
        """
        title, body = _title_and_body(message)
        try:
            service = self._open_service(message.user or "")
            _ReceiptHooks(service, body, receipts, on_receipt)
            # Apprise.notify() would send from a thread that keeps the process from exiting.
            is_accepted = service.notify(body, title, message.level, body_format="text")
            is_accepted = is_accepted or service.optional
        except Exception:  # its text may contain the URL
            is_accepted = False
        if not is_accepted:
            raise Failure(
                f"{self.name} did not accept a message for all of its targets. Check that it is"
                " up, and each address in its URL. apprise -vv -b test URL shows its answer."
            )

    def _open_service(self, user: str) -> Any:
        """Returns Apprise's plugin for the URL, or None if the URL is wrong."""
        try:
            from apprise import Apprise, OverflowMode
            from apprise.plugins.email import NotifyEmail
        except ImportError:
            raise UsageError(
                """--notify needs Apprise. In gpumon's folder, run pip install ".[notify]"."""
            ) from None
        logging.getLogger("apprise").disabled = True  # its log lines contain the URLs
        service = Apprise.instantiate(self._url.replace(USER_PLACEHOLDER, user))
        if service is None:
            return None
        # What the URL sets is already an attribute of the instance, and stays.
        vars(service).setdefault("overflow_mode", OverflowMode.SPLIT)
        vars(service).setdefault("socket_read_timeout", ANSWER_SECONDS)
        if isinstance(service, NotifyEmail):
            # For SMTP, this timeout also limits the wait for each answer.
            vars(service).setdefault("socket_connect_timeout", ANSWER_SECONDS)
            _mail_copies_separately(service)
        return service


class _ReceiptHooks:
    """Takes over the two methods by which an Apprise plugin skips the targets that it has reached.

    Apprise itself remembers those targets only within one call.
    """

    def __init__(
        self, service: Any, text: str, receipts: Set[str], on_receipt: Callable[[str], None]
    ) -> None:
        self._service_name, self._text = type(service).__name__, text
        self._receipts, self._on_receipt = set(receipts), on_receipt
        self._piece = 0  # of a text that Apprise has split
        service.is_delivered, service.mark_delivered = self._is_delivered, self._mark_delivered

    def _is_delivered(self, target: object, per_message: bool = False) -> bool:
        if _is_whole_piece(target):
            self._piece += 1
        return self._receipt(target, per_message) in self._receipts

    def _mark_delivered(self, target: object, per_message: bool = False) -> None:
        self._receipts.add(receipt := self._receipt(target, per_message))
        self._on_receipt(receipt)

    def _receipt(self, target: object, per_message: bool) -> str:
        """A receipt for the first piece of a target stays valid when messages are regrouped."""
        is_first_piece = per_message or self._piece == 1
        if _is_whole_piece(target):
            return _digest(f"{self._piece} {self._text}")
        piece = "" if is_first_piece else f"{self._piece} {self._text}"
        return _digest(f"{self._service_name} {target!r} {piece}")


def open_receivers(urls: Sequence[str]) -> list[Receiver]:
    return [Receiver(url, number) for number, url in enumerate(urls, 1)]


def _is_whole_piece(target: object) -> bool:
    """Before each piece, Apprise asks about a bare object that stands for all targets."""
    return type(target) is object


def _mail_copies_separately(service: Any) -> None:
    """Gives each cc and bcc address a mail of its own.

    Apprise adds them to the mail of every other address, and takes that mail for refused if one of
    them is refused.
    """
    names = {address: service.names.get(address) for address in sorted(service.cc | service.bcc)}
    names = {address: name for name, address in service.targets} | names
    service.targets = [(name or False, address) for address, name in names.items()]
    service.cc, service.bcc = set(), set()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _title_and_body(message: Message) -> tuple[str, str]:
    return _escape(f"gpumon: {message.title}"), _escape(message.body)


def _escape(text: str) -> str:
    """Keeps chat services from reading a process's name as a link or a mention of everyone."""
    text = text.replace("<", "\N{FULLWIDTH LESS-THAN SIGN}")
    text = text.replace(">", "\N{FULLWIDTH GREATER-THAN SIGN}")
    return _MENTION.sub("@ ", text)
