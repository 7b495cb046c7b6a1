"""Which messages a series of looks at a host gives."""

import json

import pytest

from gpumon.alerts.tracker import Tracker
from gpumon.config.parsing import rule_changes
from gpumon.model.alert_rules import chosen_rules
from gpumon.model.periods import SECOND
from gpumon.queries.fleet import HostNow, host_now
from gpumon.views.html.attention import needing_attention
from tests.stores import START_NS, at, gpu, happening, holder

START = START_NS / SECOND
SILENT = "silent"


def sound(**holding):
    holders = [holder(0, memory_used_bytes=2**30, **holding)] if holding else []
    return [gpu(0, health=0, processes=len(holders)), *holders]


def sick(health, up=1):
    return [gpu(0, up=up, health=health, health_reason="why", processes=0)]


def told(stages, rules="", restarts=False):
    """A stage lasts until its second. It has points, or SILENT, or None for no store."""
    chosen, said, second = chosen_rules(rule_changes(rules)), [], 0
    tracker = Tracker(chosen, None)
    for until, points, *agent in stages:
        if restarts:
            memory, tracker = json.dumps(tracker.memory()), Tracker(chosen, None)
            tracker.remember(json.loads(memory))
        while (second := second + 5) < until:
            hosts = points and [
                HostNow("node1", at(0), True, [])
                if points is SILENT
                else host_now("node1", at(second), points)._replace(fields=dict(*agent))
            ]
            said += [(second, each.topic) for each in tracker.look(hosts, {}, at(second))]
        second -= 5
    return said


@pytest.mark.parametrize("restarts", [False, True])
def test_a_gpu_that_worsens_is_lost_and_recovers(restarts):
    stages = [(20, sound()), (40, sick(1)), (60, sick(2)), (80, sick(2, up=0)), (200, sound())]
    expected = [(20, "GPU degraded"), (40, "GPU faulty"), (90, "Ended: GPU down")]
    assert told(stages, restarts=restarts) == expected


@pytest.mark.parametrize(("blind", "topic"), [(SILENT, "Agent silent"), (None, "Store down")])
def test_a_fault_that_is_out_of_sight_has_not_ended(blind, topic):
    said = told([(20, sick(2)), (300, blind), (400, sick(2))])
    assert said == [(5, "GPU faulty"), (140, topic), (310, f"Ended: {topic}")]


def test_idleness_is_told_after_its_duration_which_the_user_can_change():
    stages = [(4000, sound(idle_since_seconds=START)), (4100, sound(processes=1))]
    assert told(stages) == [(3600, "Held but idle"), (4010, "Ended: Held but idle")]
    assert told(stages, "held-but-idle=10m")[0] == (600, "Held but idle")
    assert told(stages, "Held_but_idle=off") == []


def test_a_hang_and_a_loss_of_points():
    hang = [(100, sound(hang_since_seconds=START - 300)), (200, sound())]
    assert told(hang) == [(5, "Job hangs"), (110, "Ended: Job hangs")]
    counts = {50: 7, 100: 9, 150: 12, 200: 0, 900: 0}  # the daemon restarts at 150
    loss = [(until, sound(), {"dropped_points": count}) for until, count in counts.items()]
    assert told(loss) == [(50, "Points lost"), (410, "Ended: Points lost")]


@pytest.mark.parametrize("since", ["idle_since_seconds", "hang_since_seconds"])
def test_a_holder_on_a_gpu_that_stalls_is_only_out_of_sight(since):
    holding = sound(**{since: START - 3600})
    said = told([(20, holding), (60, sick(2, up=0)), (100, holding)], "gpu-down=off")
    assert len(said) == 1


def test_a_change_is_dated_by_the_look_and_not_by_an_older_sample():
    tracker, said = Tracker(chosen_rules([]), None), []
    for seen, now, points in ((0, 10, sick(2)), (0, 50, sound()), (60, 60, sound())):
        said += tracker.look([host_now("node1", at(seen), points)], {}, at(now))
    assert "It was so for 40" in said[1].body


def test_a_change_whose_words_cannot_be_read_yet_waits_for_them():
    tracker, hosts = Tracker(chosen_rules([]), None), [host_now("node1", at(0), sound())]
    for words, count in (("Health changed, with code 2.", 0), ("GPU 0 is faulty: why.", 1)):
        change = happening(at(1), "health_changed", 0, words, 2)
        assert len(tracker.look(hosts, {("node1", change.tag("uuid")): change}, at(2))) == count


def test_the_pages_list_a_hung_job_once_and_a_loss_of_points():
    ranks = [holder(0, index, hang_since_seconds=START) for index in range(3)]
    host = host_now("node1", at(0), [gpu(0, index, health=0) for index in range(3)] + ranks)
    hang, loss = needing_attention([host._replace(fields={"dropped_points": 7})], at(0))
    assert "seems to hang" in hang.title and "It has lost 7 " in loss.text
