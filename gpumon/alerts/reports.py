"""What a notifier tells `gpumon doctor` about its deliveries: counts, but no text or URL."""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from gpumon.alerts.outbox import Outbox
from gpumon.alerts.state_file import FOLDER, REPORT


class DeliveryReport(NamedTuple):
    """How the messages of one sender to one receiver have fared."""

    sender: str  # "daemon" or "serve"
    receiver: str
    failed: int  # the messages that wait after a failed try
    tried_until_ns: int  # when the last waiting message will be given up
    given_up: int
    last_given_up_ns: int


def report_as_json(sender: str, outboxes: Iterable[Outbox]) -> list[dict[str, Any]]:
    return [
        {
            "sender": sender,
            "receiver": (state := outbox.state).name,
            "failed": outbox.failed_count,
            "tried_until_ns": max((waiting.give_up_ns for waiting in state.waiting), default=0),
            "given_up": state.given_up,
            "last_given_up_ns": state.last_given_up_ns,
        }
        for outbox in outboxes
    ]


def read_reports(state_folder: Path) -> list[DeliveryReport]:
    """Returns the reports of the notifiers that use the folder, if this user can read them."""
    reports, paths = [], []
    with contextlib.suppress(OSError):
        paths = sorted((state_folder / FOLDER).glob(f"*{REPORT}"))
    for path in paths:
        with contextlib.suppress(OSError, ValueError, TypeError, LookupError):
            reports += [
                DeliveryReport(
                    sender=str(saved["sender"]),
                    receiver=str(saved["receiver"]),
                    failed=int(saved["failed"]),
                    tried_until_ns=int(saved["tried_until_ns"]),
                    given_up=int(saved["given_up"]),
                    last_given_up_ns=int(saved["last_given_up_ns"]),
                )
                for saved in json.loads(path.read_bytes())
            ]
    return reports
