"""The format of the file that carries a notifier's state across a restart.

Every key is written out here, so that renaming an attribute cannot change the file. Release 0.2
wrote the same three parts, but with lists in place of the objects within them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpumon.alerts.conditions import Alert
from gpumon.alerts.messages import Message
from gpumon.alerts.tracker import LossCount

FOLDER = "alerts-v1"


class SavedState(NamedTuple):
    """What a notifier needs in order to neither repeat nor lose a message."""

    firing: Sequence[Alert]
    losses: Mapping[str, LossCount]  # by host
    waiting: Mapping[str, Sequence[Message]]  # by the receiver's key


def state_as_json(state: SavedState) -> dict[str, Any]:
    """Returns the content of the file."""
    return {
        "told": [_alert_as_json(alert) for alert in state.firing],
        "losses": {
            host: {"dropped_points": count.dropped_points, "rose_ns": count.rose_ns}
            for host, count in state.losses.items()
        },
        "waiting": {
            receiver: [_message_as_json(message) for message in messages]
            for receiver, messages in state.waiting.items()
        },
    }


def parse_state(document: Any) -> SavedState:
    """Reads the content of a file that this release or release 0.2 wrote."""
    return SavedState(
        firing=[_parse_alert(alert) for alert in document["told"]],
        losses={host: _parse_loss(count) for host, count in document["losses"].items()},
        waiting={
            receiver: [_parse_message(message) for message in messages]
            for receiver, messages in document["waiting"].items()
        },
    )


def _alert_as_json(alert: Alert) -> dict[str, Any]:
    """Leaves out the reason and the details, which only the alert's first message needs."""
    return {
        "rule": alert.rule,
        "key": alert.key,
        "names": alert.names,
        "since_ns": alert.since_ns,
        "page": alert.page,
        "uuid": alert.uuid,
    }


def _parse_alert(saved: Any) -> Alert:
    saved = _with_keys(saved, "rule", "key", "names", "details", "since_ns", "page", "uuid")
    return Alert(
        rule=saved["rule"],
        key=saved["key"],
        names=saved["names"],
        since_ns=saved["since_ns"],
        page=saved["page"],
        uuid=saved["uuid"],
    )


def _parse_loss(saved: Any) -> LossCount:
    saved = _with_keys(saved, "dropped_points", "rose_ns")
    return LossCount(int(saved["dropped_points"]), int(saved["rose_ns"]))


def _message_as_json(message: Message) -> dict[str, Any]:
    return {
        "topic": message.topic,
        "place": message.place,
        "headline": message.headline,
        "text": message.text,
        "level": message.level,
        "link": message.link,
        "user": message.user,
    }


def _parse_message(saved: Any) -> Message:
    saved = _with_keys(saved, "topic", "place", "text", "level", "link", "user")
    return Message(
        topic=saved["topic"],
        place=saved["place"],
        # Release 0.2 saved the headline only as the first line of the text.
        headline=saved.get("headline") or saved["text"].partition("\n")[0],
        text=saved["text"],
        level=saved["level"],
        link=saved["link"],
        user=saved["user"],
    )


def _with_keys(saved: Any, *keys: str) -> Any:
    """Turns a list of release 0.2, whose items are in the order of `keys`, into an object."""
    return dict(zip(keys, saved, strict=True)) if isinstance(saved, list) else saved
