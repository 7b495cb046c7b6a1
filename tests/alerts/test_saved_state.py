"""The notifier's state file, as this release writes it and as release 0.2 wrote it."""

import contextlib
import hashlib
import json
import time
from pathlib import Path

import pytest

from gpumon.alerts.conditions import Alert
from gpumon.alerts.incidents import Incident
from gpumon.alerts.inputs import MachineAlerts
from gpumon.alerts.messages import Message
from gpumon.alerts.outbox import OutboxState, Waiting
from gpumon.alerts.saved_state import SavedState, parse_state, state_as_json
from gpumon.alerts.tracker import LossCount, Tracker, TrackerState
from gpumon.config.settings import load_settings
from gpumon.model.alert_rules import chosen_rules
from gpumon.queries.fleet import host_now
from tests.stores import Store, agent, holder
from tests.support import wait_for
from tests.web.client import GIB, board, serve

# `gpumon serve` of release 0.2 wrote this while its receiver was down. Only the receiver's key
# has been replaced, because the key depends on the port.
RELEASED_FILE = r"""{"told": [
["gpu-faulty", "node1 GPU-0 health", {"host": "node1", "gpu": "0"},
 ["Why: Xid 79: reboot.", "Board: NVIDIA H100, GPU-0."], 1798702920797107890, "board?uuid=GPU-0",
 "GPU-0"],
["held-but-idle", "node1 GPU-1 program train speech idle",
 {"host": "node1", "user": "speech", "command": "train", "gpu": "1"}, [], 1767225600000000000,
 "host?name=node1", "GPU-1"],
["job-hang", "node1 scheduler 77 vision hang",
 {"host": "node1", "user": "vision", "command": "train"}, ["Job: 77."], 1767225600000000000,
 "host?name=node1", "GPU-2"]],
"losses": {"node1": [7, 0]},
"waiting": {"RECEIVER": [
["GPU faulty", "node1 GPU 0", "GPU 0 of node1 is faulty, and should get no work.\nWhy: Xid 79: reboot.\nBoard: NVIDIA H100, GPU-0.\nNoticed: 2026-12-31 07:42:00 UTC.\ngpumon health says why, and what to do.", "failure", "https://lab.example.org/gpus/board?uuid=GPU-0", null],
["Held but idle", "node1 GPU 1", "speech holds GPU 1 of node1 with train, which does no work on it.\nSince: 2026-01-01 00:00:00 UTC.\nIf it is no longer needed, its owner should stop the process or the notebook's kernel.", "info", "https://lab.example.org/gpus/host?name=node1", "speech"],
["Job hangs", "node1", "train of vision seems to hang on node1.\nJob: 77.\nSince: 2026-01-01 00:00:00 UTC.\ngpumon job ID names the rank that differs, and py-spy shows where each waits. gpumon never ends a job.", "warning", "https://lab.example.org/gpus/host?name=node1", null]
]}}"""  # noqa: E501
RELEASED_MESSAGES = json.loads(RELEASED_FILE)["waiting"]["RECEIVER"]
RELEASED_BODIES = [f"{text}\n{link}" for _, _, text, _, link, _ in RELEASED_MESSAGES]


def install_released_file(state_folder, name, receiver_url):
    """`name` is the name that release 0.2 gave the file, for the settings of the test."""
    key = hashlib.sha256(receiver_url.encode()).hexdigest()[:16]
    path = Path(state_folder, "alerts-v1", f"{name}.json")
    path.parent.mkdir(parents=True)
    path.write_text(RELEASED_FILE.replace("RECEIVER", key))


def test_a_file_of_release_0_2_is_read_whole():
    state = parse_state(json.loads(RELEASED_FILE))
    assert state.tracker.firing[0].alert == Alert(
        rule="gpu-faulty",
        key="node1 GPU-0 health",
        names={"host": "node1", "gpu": "0"},
        since_ns=1798702920797107890,
        page="board?uuid=GPU-0",
        uuid="GPU-0",
    )
    rules = [incident.alert.rule for incident in state.tracker.firing]
    assert rules == ["gpu-faulty", "held-but-idle", "job-hang"]
    assert state.tracker.losses == {"node1": LossCount(dropped_points=7, rose_ns=0)}
    waiting = [each.message for each in state.outboxes["RECEIVER"].waiting]
    assert [
        [each.topic, each.place, each.text, each.level, each.link, each.user] for each in waiting
    ] == RELEASED_MESSAGES
    assert waiting[2].headline == "train of vision seems to hang on node1."


def test_serve_sends_the_waiting_messages_of_release_0_2_and_repeats_no_alert(
    gpumon, hook, tmp_path
):
    store, now_ns, since = Store(tmp_path), time.time_ns(), 1767225600.0
    daemon = agent(now_ns, 60)
    daemon.fields["dropped_points"] = 7
    store.write(
        [
            board(now_ns, 0, health=2, health_reason="Xid 79: reboot"),
            board(now_ns, 1, 1),
            holder(now_ns, 1, "speech", idle_since_seconds=since, memory_used_bytes=GIB),
            board(now_ns, 2, 1),
            holder(now_ns, 2, owner={"job_id": "77"}, hang_since_seconds=since),
            daemon,
        ]
    )
    install_released_file(tmp_path, "ef26e1378aeb0a65", hook.url)
    serve(gpumon, *store.arguments, "--notify", hook.url)
    wait_for(lambda: hook.messages)
    # This loss fires only if the saved count was read. A repeated alert would arrive earlier.
    store.write([daemon._replace(time_ns=now_ns + 1, fields=daemon.fields | {"dropped_points": 9})])
    wait_for(lambda: hook.messages[1:])
    assert hook.messages[0]["message"] == "\n\n".join(RELEASED_BODIES)
    assert hook.titles[1:] == ["gpumon: Points lost: node1"]


@pytest.mark.parametrize(
    ("server", "name"),
    [({}, "f5671f85ae05224f"), ({"host": "127.0.0.1:1", "database": "lab"}, "3a9c535cbcbb2a2c")],
)
def test_the_daemons_alerts_find_their_file_of_release_0_2(hook, tmp_path, server, name):
    """The name is made from the text form of the labels and of the server, which is not called."""
    install_released_file(tmp_path, name, hook.url)
    options = {"hostname": "node1", "gpus": "0,1", "state_dir": tmp_path, "notify": hook.url}
    with contextlib.closing(MachineAlerts(load_settings(options | server, {"rack": "a"}))):
        (message,) = wait_for(lambda: hook.messages)
    assert message["message"] == "\n\n".join(RELEASED_BODIES)


def test_a_file_of_release_0_2_is_taken_over_once_and_also_by_a_new_url(hook, tmp_path):
    install_released_file(tmp_path, "f5671f85ae05224f", "json://127.0.0.1:1/revoked")
    options = {"hostname": "node1", "gpus": "0,1", "state_dir": tmp_path, "notify": hook.url}
    with contextlib.closing(MachineAlerts(load_settings(options, {"rack": "a"}))):
        (message,) = wait_for(lambda: hook.messages)
    assert message["message"] == "\n\n".join(RELEASED_BODIES)
    (path,) = tmp_path.glob("alerts-*/*.json")
    state = parse_state(json.loads(path.read_text()))
    assert path.parent.name == "alerts-v2"
    assert len(state.tracker.firing) == 3
    assert [outbox.waiting for outbox in state.outboxes.values()] == [()]


@pytest.mark.parametrize("first", ["xid 48", "xid 167"])
def test_a_fault_of_release_0_2_is_not_repeated_but_a_worse_one_fires(first):
    tracker, now_ns = Tracker(chosen_rules([])), time.time_ns()
    tracker.restore(parse_state(json.loads(RELEASED_FILE)).tracker)

    def count(codes):
        faulty = board(now_ns, 0, health=2, health_reason=f"because {codes}", health_codes=codes)
        return len(tracker.update([host_now("node1", now_ns, [faulty])], [], now_ns))

    assert count(first) == 0
    assert count(f"{first},down") == 1


def test_the_keys_of_the_file_are_fixed():
    alert = Alert("gpu-down", "a key", {"host": "node1"}, "a reason", (), 5, "a page", "GPU-0")
    alert = alert._replace(harms=frozenset({"down"}))
    incident = Incident(alert, 1, 2, 3, 0, frozenset({3}), 4)
    message = Message("a topic", "a place", "a headline", "a text", "info", "a link", "vision", "k")
    message = message._replace(stands_alone=True)
    outbox = OutboxState("a name", (Waiting(message, 6, frozenset({"a receipt"})),), 9, 10)
    tracker = TrackerState([incident], [incident], {"node1": LossCount(7, 8)})
    state = SavedState(tracker, {"receiver": outbox}, 11, {"a notice": 12})
    saved_incident = {
        "rule": "gpu-down",
        "key": "a key",
        "names": {"host": "node1"},
        "reason": "a reason",
        "since_ns": 5,
        "page": "a page",
        "uuid": "GPU-0",
        "harms": ["down"],
        "first_ns": 1,
        "last_ns": 2,
        "changed_ns": 3,
        "rank": 0,
        "ranks": [3],
        "times": 4,
    }
    saved_message = {
        "topic": "a topic",
        "place": "a place",
        "headline": "a headline",
        "text": "a text",
        "level": "info",
        "link": "a link",
        "user": "vision",
        "key": "k",
        "stands_alone": True,
        "give_up_ns": 6,
        "receipts": ["a receipt"],
    }
    document = {
        "version": 2,
        "firing": [saved_incident],
        "ended": [saved_incident],
        "losses": {"node1": {"dropped_points": 7, "rose_ns": 8}},
        "receivers": {
            "receiver": {
                "name": "a name",
                "waiting": [saved_message],
                "given_up": 9,
                "last_given_up_ns": 10,
            }
        },
        "events_since_ns": 11,
        "sent_notices": {"a notice": 12},
    }
    assert state_as_json(state) == document
    assert parse_state(document) == state

    # Earlier releases wrote version 2 without these keys.
    del document["sent_notices"], saved_message["stands_alone"]
    earlier = parse_state(document)
    assert earlier.sent_notices == {}
    assert earlier.outboxes["receiver"].waiting[0].message == message._replace(stands_alone=False)
