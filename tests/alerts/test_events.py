"""The faults that only the events show: short ones, missed ones, and those that arrive late."""

import time

import pytest

from gpumon.alerts.event_cursor import EventCursor
from gpumon.alerts.tracker import Tracker
from gpumon.model.alert_rules import chosen_rules
from gpumon.model.periods import DAY, HOUR, MINUTE, SECOND
from gpumon.queries.fleet import host_now
from tests.alerts.test_tracker import restarted
from tests.stores import at, gpu, happening
from tests.support import wait_for


def change(second, health, codes=""):
    event = happening(at(second), "health_changed", 0, code=health, health_reason=f"why {codes}")
    return event._replace(tags=(("host", "node1"), *event.tags)).with_fields(
        {"health_codes": codes}
    )


def faults(*starts, seconds=1):
    return [each for start in starts for each in (change(start, 2), change(start + seconds, 0))]


class Watcher:
    """Restarts its tracker before each update. Its own clock is `skew` seconds ahead."""

    def __init__(self, skew=0, rules=()):
        self._rules, self._skew, self._events = chosen_rules(rules), skew, []
        self.tracker = Tracker(self._rules)

    def sees(self, second, events=(), health=0):
        """Returns each transition as (kind, its first second, how often the fault came)."""
        self._events += events
        self.tracker = restarted(self.tracker, self._rules)
        point = gpu(0, health=health, health_reason="why ", processes=0)
        hosts = [host_now("node1", at(second), [point])]
        return [
            (
                "past" if each.is_past else "ends" if each.ended_ns else "fires",
                (each.since_ns - at(0)) // SECOND,
                each.times,
            )
            for each in self.tracker.update(hosts, self._events, at(second + self._skew))
        ]


@pytest.fixture(params=[0, -1800, 50], ids="skew={}".format)
def watcher(request):
    return Watcher(request.param)


def test_a_fault_between_two_updates_fires_and_ends_once(watcher):
    assert watcher.sees(12, faults(10)) == [("fires", 10, 1)]
    assert watcher.sees(20) == [("ends", 10, 1)]
    assert watcher.sees(5000) == []


def test_short_faults_in_a_row_say_once_that_they_flap_and_are_all_counted(watcher):
    found = [watcher.sees(start + 10, faults(start)) for start in (10, 25, 40, 55)]
    assert found == [[("fires", 10, 1), ("ends", 10, 1)], [("fires", 25, 2)], [], []]
    assert watcher.sees(650) == []
    assert watcher.sees(660) == [("ends", 10, 4)]


def test_a_fault_that_flaps_too_fast_to_end_says_so_too(watcher):
    assert watcher.sees(15, faults(10, 12, 14)) == [("fires", 10, 1), ("fires", 12, 2)]


def test_each_fault_of_a_long_stop_is_told(watcher):
    assert watcher.sees(9000, [*faults(10, 4000), change(8000, 2)], health=2) == [
        *(("fires", 10, 1), ("ends", 10, 1), ("fires", 4000, 1), ("ends", 4000, 1)),
        ("fires", 8000, 1),
    ]


def test_a_backlog_that_comes_newest_first_loses_and_repeats_nothing(watcher):
    assert [kind for kind, *_ in watcher.sees(9000, health=2)] == ["fires"]
    backlog = [*faults(10, 4000), change(8000, 2)]
    found = [watcher.sees(9010, [event], health=2) for event in reversed(backlog)]
    assert found == [[], [], [("past", 4000, 1)], [], [("past", 10, 1)]]
    assert watcher.sees(9020, health=2) == []


def test_late_faults_that_flapped_make_one_message(watcher):
    watcher.sees(9000, health=2)
    assert watcher.sees(9010, faults(100, 120, 140), health=2) == [("past", 100, 3)]
    assert watcher.sees(9020, faults(60, 80), health=2) == []


def test_a_late_fault_of_a_gpu_that_stayed_degraded_is_told(watcher):
    watcher.sees(20, [change(10, 1)], health=1)
    assert watcher.sees(9000, [change(4001, 1)], health=1) == []
    assert watcher.sees(9010, [change(4000, 2)], health=1) == [("past", 4000, 1)]


def test_a_short_worse_fault_fires(watcher):
    watcher.sees(20, [change(10, 2, "xid 48")], health=2)
    assert watcher.sees(32, [change(30, 2, "down"), change(31, 2)], health=2) == [("fires", 30, 1)]


def test_a_rules_duration_also_holds_for_events():
    watcher = Watcher(rules=[("gpu-faulty", 60)])
    events = [*faults(10, seconds=59), *faults(4000, seconds=61)]
    assert watcher.sees(9000, events) == [("fires", 4000, 1), ("ends", 4000, 1)]


def test_ended_incidents_are_forgotten_only_behind_the_cursor(watcher):
    watcher.sees(100, faults(10))
    watcher.tracker.forget(at(0), at(10**6))
    assert len(watcher.tracker.state.ended) == 1
    watcher.tracker.forget(at(3600), at(10**6))
    assert watcher.tracker.state.ended == []


def test_the_cursor_reads_each_store_from_days_back_and_finds_what_came_late(store, hurried):
    now_ns, cursor = time.time_ns() // SECOND * SECOND, EventCursor()

    def write(time_ns, *causes):
        faulty = happening(time_ns, "health_changed", 0, code=2, health_reason="why")
        store.write([faulty, *causes])

    def read(cursor_ns):
        with store.reader() as reader:
            cursor_ns = cursor.read(reader, cursor_ns)
        return cursor_ns, {each.time_ns: each.fields["health_codes"] for each in cursor.events}

    old_ns, late_ns, ahead_ns = now_ns - 5 * DAY, now_ns - 40 * HOUR, now_ns + 30 * MINUTE
    write(old_ns, happening(old_ns - SECOND, "gpu_lost", 0))
    write(ahead_ns, happening(ahead_ns - SECOND, "gpu_lost", 1))
    cursor_ns, found = read(now_ns - 6 * DAY)
    assert found == {old_ns: "down", ahead_ns: ""}
    assert now_ns - 49 * HOUR < cursor_ns <= time.time_ns() - 48 * HOUR
    write(late_ns, happening(late_ns - SECOND, "xid", 0, code=79, health=2))
    assert wait_for(lambda: read(cursor_ns)[1] == {late_ns: "xid 79", ahead_ns: ""})
