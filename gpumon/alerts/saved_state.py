"""The format of the file that carries a notifier's state across a restart.

Every key is written out here, so that renaming an attribute cannot change the file. Release 0.2
wrote version 1, which has no key `version`.
"""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpumon.alerts.conditions import Alert
from gpumon.alerts.incidents import Incident, begin
from gpumon.alerts.messages import Message
from gpumon.alerts.outbox import GIVE_UP_HOURS, OutboxState, Waiting
from gpumon.alerts.tracker import LossCount, TrackerState
from gpumon.model.periods import HOUR

VERSION = 2


class SavedState(NamedTuple):
    """What a notifier needs in order to neither repeat nor lose a message."""

    tracker: TrackerState
    outboxes: Mapping[str, OutboxState]  # by the receiver's key
    events_since_ns: int  # the cursor: older events are not read again
    sent_notices: Mapping[str, int] = {}  # by key, the time until which each is remembered


def state_as_json(state: SavedState) -> dict[str, Any]:
    """Returns the content of the file."""
    return {
        "version": VERSION,
        "firing": [_incident_as_json(incident) for incident in state.tracker.firing],
        "ended": [_incident_as_json(incident) for incident in state.tracker.ended],
        "losses": {
            host: {"dropped_points": count.dropped_points, "rose_ns": count.rose_ns}
            for host, count in state.tracker.losses.items()
        },
        "receivers": {
            key: {
                "name": outbox.name,
                "waiting": [_waiting_as_json(waiting) for waiting in outbox.waiting],
                "given_up": outbox.given_up,
                "last_given_up_ns": outbox.last_given_up_ns,
            }
            for key, outbox in state.outboxes.items()
        },
        "events_since_ns": state.events_since_ns,
        "sent_notices": state.sent_notices,
    }


def parse_state(document: Any) -> SavedState:
    """Reads the content of a file of any version so far."""
    if "version" not in document:
        return _parse_version_1(document)
    tracker = TrackerState(
        firing=[_parse_incident(saved) for saved in document["firing"]],
        ended=[_parse_incident(saved) for saved in document["ended"]],
        losses={
            host: LossCount(int(count["dropped_points"]), int(count["rose_ns"]))
            for host, count in document["losses"].items()
        },
    )
    outboxes = {
        key: OutboxState(
            name=saved["name"],
            waiting=tuple(map(_parse_waiting, saved["waiting"])),
            given_up=int(saved["given_up"]),
            last_given_up_ns=int(saved["last_given_up_ns"]),
        )
        for key, saved in document["receivers"].items()
    }
    notices = {key: int(until_ns) for key, until_ns in document.get("sent_notices", {}).items()}
    return SavedState(tracker, outboxes, int(document["events_since_ns"]), notices)


def _incident_as_json(incident: Incident) -> dict[str, Any]:
    """Leaves out the alert's details, which only the message of its beginning needs."""
    alert = incident.alert
    return {
        "rule": alert.rule,
        "key": alert.key,
        "names": alert.names,
        "reason": alert.reason,
        "since_ns": alert.since_ns,
        "page": alert.page,
        "uuid": alert.uuid,
        "harms": sorted(alert.harms),
        "first_ns": incident.first_ns,
        "last_ns": incident.last_ns,
        "changed_ns": incident.changed_ns,
        "rank": incident.rank,
        "ranks": sorted(incident.ranks),
        "times": incident.times,
    }


def _parse_incident(saved: Any) -> Incident:
    alert = Alert(
        rule=saved["rule"],
        key=saved["key"],
        names=saved["names"],
        reason=saved["reason"],
        since_ns=saved["since_ns"],
        page=saved["page"],
        uuid=saved["uuid"],
        harms=frozenset(saved["harms"]),
    )
    return Incident(
        alert,
        first_ns=int(saved["first_ns"]),
        last_ns=int(saved["last_ns"]),
        changed_ns=int(saved["changed_ns"]),
        rank=int(saved["rank"]),
        ranks=frozenset(map(int, saved["ranks"])),
        times=int(saved["times"]),
    )


def _waiting_as_json(waiting: Waiting) -> dict[str, Any]:
    message = waiting.message
    return {
        "topic": message.topic,
        "place": message.place,
        "headline": message.headline,
        "text": message.text,
        "level": message.level,
        "link": message.link,
        "user": message.user,
        "key": message.key,
        "stands_alone": message.stands_alone,
        "give_up_ns": waiting.give_up_ns,
        "receipts": sorted(waiting.receipts),
    }


def _parse_waiting(saved: Any) -> Waiting:
    message = Message(
        topic=saved["topic"],
        place=saved["place"],
        headline=saved["headline"],
        text=saved["text"],
        level=saved["level"],
        link=saved["link"],
        user=saved["user"],
        key=saved["key"],
        stands_alone=saved.get("stands_alone", False),
    )
    return Waiting(message, int(saved["give_up_ns"]), frozenset(saved["receipts"]))


def _parse_version_1(document: Any) -> SavedState:
    """Version 1 has lists in place of objects. It has no cursor, so the cursor starts now."""
    now_ns = time.time_ns()
    firing = [
        begin(Alert(rule, key, names, since_ns=since_ns, page=page, uuid=uuid), int(since_ns))
        for rule, key, names, _details, since_ns, page, uuid in document["told"]
    ]
    losses = {
        host: LossCount(int(dropped_points), int(rose_ns))
        for host, (dropped_points, rose_ns) in document["losses"].items()
    }

    def waiting(saved: Any) -> Waiting:
        topic, place, text, level, link, user = saved
        message = Message(topic, place, text.partition("\n")[0], text, level, link, user)
        return Waiting(message, now_ns + GIVE_UP_HOURS * HOUR)

    outboxes = {
        key: OutboxState("A receiver", tuple(map(waiting, messages)))
        for key, messages in document["waiting"].items()
    }
    return SavedState(TrackerState(firing, [], losses), outboxes, now_ns)
